#include "lamina/c_api.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "base/error.h"
#include "base/shape.h"
#include "lamina/devices.h"
#include "lamina/session.h"

// NOLINTBEGIN(readability-identifier-naming): C's names.
struct lamina_session {
  explicit lamina_session(lamina::Session loaded);

  lamina::Session session;
  /// Their declared sizes, with -1 for an open one.
  std::vector<lamina::Shape> input_shapes;
  std::vector<lamina::Shape> output_shapes;
};

struct lamina_stream {
  lamina::Stream stream;
};

struct lamina_results {
  lamina::Named<lamina::Tensor> tensors;
};
// NOLINTEND(readability-identifier-naming)

namespace lamina::c_api {
namespace {

/// Of a fixed size, so that telling of a lack of memory needs none.
thread_local std::array<char, 2048> last_failure;

lamina_status note_failure(lamina_status status, std::string_view message) {
  size_t length = std::min(message.size(), last_failure.size() - 1);
  while (length > 0 && length < message.size() && (message[length] & 0xC0) == 0x80) {
    --length;  // Inside a UTF-8 character.
  }
  *std::copy_n(message.begin(), length, last_failure.begin()) = '\0';
  return status;
}

template <class Work>
lamina_status status_of(const Work& work) {
  try {
    reporting_exhaustion(work);
    return LAMINA_OK;
  } catch (const InvalidModel& error) {
    return note_failure(LAMINA_INVALID_MODEL, error.what());
  } catch (const Unsupported& error) {
    return note_failure(LAMINA_UNSUPPORTED, error.what());
  } catch (const InvalidInput& error) {
    return note_failure(LAMINA_INVALID_INPUT, error.what());
  } catch (const DeviceError& error) {
    return note_failure(LAMINA_DEVICE_ERROR, error.what());
  } catch (const Cancelled& error) {
    return note_failure(LAMINA_CANCELLED, error.what());
  } catch (const std::exception& error) {
    return note_failure(LAMINA_ERROR, error.what());
  }
}

template <class T>
T* required(T* pointer, std::string_view what) {
  if (pointer == nullptr) {
    fail<InvalidInput>("{} is null", what);
  }
  return pointer;
}

/// Gives the caller a new handle, made of what `make` gives.
template <class Handle, class Maker>
lamina_status hand_over(Handle** place, const Maker& make) {
  return status_of([&] {
    *required(place, "the place for the handle") = nullptr;
    *place = std::make_unique<Handle>(Handle{make()}).release();
  });
}

size_t stated_size(const void* given, std::string_view what) {
  size_t size = 0;
  std::memcpy(&size, required(given, what), sizeof(size));
  constexpr size_t kMostBytes = 4096;
  if (size < sizeof(size) || size > kMostBytes) {
    fail<InvalidInput>("{}: its size is {}; set that to the sizeof the struct", what, size);
  }
  return size;
}

/// One of an array of structs, which the caller's header may have made shorter or longer.
template <class Struct>
Struct read_struct(const Struct* given, std::string_view what, size_t index = 0) {
  const size_t size = stated_size(given, what);
  const std::span bytes(reinterpret_cast<const char*>(given) + index * size, size);
  const size_t known = std::min(size, sizeof(Struct));
  if (std::ranges::any_of(bytes.subspan(known), [](char byte) { return byte != 0; })) {
    fail<Unsupported>("{}: it sets a field that Lamina {} does not have", what, version());
  }
  Struct own{};
  std::memcpy(&own, bytes.data(), known);
  return own;
}

void write_tensor(lamina_tensor own, lamina_tensor* place) {
  own.size = stated_size(place, "the tensor to fill in");
  std::memset(place, 0, own.size);
  std::memcpy(place, &own, std::min(own.size, sizeof(own)));
}

Feeds read_tensors(const lamina_tensor* tensors, size_t count) {
  Feeds views;
  for (size_t index = 0; index < count; ++index) {
    const lamina_tensor tensor = read_struct(tensors, "a tensor", index);
    const char* name = required(tensor.name, "a tensor's name");
    if (tensor.rank < 0 || tensor.rank > kMaxRank || (tensor.rank > 0 && tensor.shape == nullptr)) {
      fail<InvalidInput>("\"{}\" needs a rank from 0 to {}, and as many sizes", name, kMaxRank);
    }
    const auto dtype = static_cast<DType>(tensor.dtype);
    if (tensor.dtype < 0 || size_of(dtype) == 0) {
      fail<InvalidInput>("\"{}\" has the dtype {}, which is no type", name, tensor.dtype);
    }
    Shape shape(tensor.shape, tensor.shape + tensor.rank);
    views.add(name, {dtype, tensor.data, std::move(shape)});
  }
  return views;
}

void read_lists(const lamina_options& given, Options& options) {
  for (size_t index = 0; index < given.output_count; ++index) {
    options.outputs.emplace_back(required(required(given.outputs, "outputs")[index], "an output"));
  }
  for (const auto& [name, view] : read_tensors(given.constants, given.constant_count)) {
    if (element_count(view.shape()) > 0) {
      required(view.data(), "a constant's data");
    }
    options.constants.add(name, view.copy());
  }
  for (size_t index = 0; index < given.carried_count; ++index) {
    const lamina_carry carry = read_struct(given.carried, "what is carried", index);
    const char* input = required(carry.input, "a carried input");
    if (carry.output != nullptr) {
      options.state.add(carry.output, input);
    }
    if (carry.output == nullptr || carry.samples != 0) {
      options.context.add(input, carry.samples);
    }
  }
}

template <class Option, class Value>
void set_unless_zero(Option& option, Value value) {
  if (value != Value()) {
    option = value;
  }
}

Options read_options(const lamina_options* pointer) {
  const lamina_options given =
      pointer != nullptr ? read_struct(pointer, "the options") : lamina_options{};
  Options options{
      .device = given.device, .fuse = given.no_fuse == 0, .fallback = given.no_fallback == 0};
  set_unless_zero(options.backend, given.backend);
  set_unless_zero(options.precision, given.precision);
  set_unless_zero(options.threads, given.threads);
  set_unless_zero(options.limits.tensor_bytes, given.tensor_bytes);
  set_unless_zero(options.limits.memory_bytes, given.memory_bytes);
  set_unless_zero(options.limits.nodes, given.nodes);
  set_unless_zero(options.limits.loop_trips, given.loop_trips);
  read_lists(given, options);
  if (given.scales != nullptr) {
    options.scales = Scales::from_json(given.scales);
  }
  if (given.warn != nullptr) {
    options.warn = [warn = given.warn, user = given.user](std::string_view message) {
      warn(user, std::string(message).c_str());
    };
  }
  if (given.interrupt != nullptr) {
    options.interrupt = [ask = given.interrupt, user = given.user] { return ask(user) != 0; };
  }
  return options;
}

std::vector<Shape> declared_sizes(const std::vector<ValueInfo>& values) {
  std::vector<Shape> shapes;
  for (const ValueInfo& value : values) {
    Shape& shape = shapes.emplace_back();
    for (const Dimension& axis : value.shape.value_or(std::vector<Dimension>())) {
      shape.push_back(axis.size.value_or(-1));
    }
  }
  return shapes;
}

void check_index(size_t index, size_t count) {
  if (index >= count) {
    fail<InvalidInput>("the index is {}, and there are only {}", index, count);
  }
}

void describe(const std::vector<ValueInfo>& values, const std::vector<Shape>& shapes, size_t index,
              lamina_tensor* place) {
  check_index(index, values.size());
  write_tensor({.name = values[index].name.c_str(),
                .dtype = static_cast<int32_t>(values[index].dtype),
                .rank = values[index].shape ? static_cast<int32_t>(shapes[index].size()) : -1,
                .shape = shapes[index].data()},
               place);
}

}  // namespace
}  // namespace lamina::c_api

namespace c_api = lamina::c_api;

lamina_session::lamina_session(lamina::Session loaded)
    : session(std::move(loaded)),
      input_shapes(c_api::declared_sizes(session.inputs())),
      output_shapes(c_api::declared_sizes(session.outputs())) {}

const char* lamina_version() {
  return LAMINA_VERSION;
}

const char* lamina_error_message() {
  return c_api::last_failure.data();
}

lamina_status lamina_session_open(const char* path, const lamina_options* options,
                                  lamina_session** session) {
  return c_api::hand_over(session, [&] {
    return lamina::Session(c_api::required(path, "the path"), c_api::read_options(options));
  });
}

lamina_status lamina_session_from_bytes(const void* bytes, size_t count,
                                        const lamina_options* options, lamina_session** session) {
  return c_api::hand_over(session, [&] {
    return lamina::Session::from_bytes(c_api::required(bytes, "the model"), count,
                                       c_api::read_options(options));
  });
}

void lamina_session_free(lamina_session* session) {
  const std::unique_ptr<lamina_session> owned(session);
}

size_t lamina_session_input_count(const lamina_session* session) {
  return session != nullptr ? session->input_shapes.size() : 0;
}

size_t lamina_session_output_count(const lamina_session* session) {
  return session != nullptr ? session->output_shapes.size() : 0;
}

lamina_status lamina_session_input(const lamina_session* session, size_t index,
                                   lamina_tensor* input) {
  return c_api::status_of([&] {
    const lamina_session& own = *c_api::required(session, "the session");
    c_api::describe(own.session.inputs(), own.input_shapes, index, input);
  });
}

lamina_status lamina_session_output(const lamina_session* session, size_t index,
                                    lamina_tensor* output) {
  return c_api::status_of([&] {
    const lamina_session& own = *c_api::required(session, "the session");
    c_api::describe(own.session.outputs(), own.output_shapes, index, output);
  });
}

lamina_status lamina_session_run(const lamina_session* session, const lamina_tensor* feeds,
                                 size_t count, double timeout_seconds, lamina_results** results) {
  return c_api::hand_over(results, [&] {
    lamina::RunOptions options;
    c_api::set_unless_zero(options.timeout, std::chrono::duration<double>(timeout_seconds));
    return c_api::required(session, "the session")
        ->session.run(c_api::read_tensors(feeds, count), options);
  });
}

lamina_status lamina_stream_open(const lamina_session* session, const lamina_tensor* initial,
                                 size_t count, lamina_stream** stream) {
  return c_api::hand_over(stream, [&] {
    return c_api::required(session, "the session")
        ->session.stream(c_api::read_tensors(initial, count));
  });
}

lamina_status lamina_stream_run(lamina_stream* stream, const lamina_tensor* feeds, size_t count,
                                lamina_results** results) {
  return c_api::hand_over(results, [&] {
    return c_api::required(stream, "the stream")->stream.run(c_api::read_tensors(feeds, count));
  });
}

lamina_status lamina_stream_reset(lamina_stream* stream) {
  return c_api::status_of([&] { c_api::required(stream, "the stream")->stream.reset(); });
}

void lamina_stream_free(lamina_stream* stream) {
  const std::unique_ptr<lamina_stream> owned(stream);
}

size_t lamina_results_count(const lamina_results* results) {
  return results != nullptr ? results->tensors.size() : 0;
}

lamina_status lamina_results_get(const lamina_results* results, size_t index,
                                 lamina_tensor* tensor) {
  return c_api::status_of([&] {
    c_api::check_index(index,
                       c_api::required(results, "the handle of the results")->tensors.size());
    const auto& [name, own] = results->tensors.begin()[static_cast<std::ptrdiff_t>(index)];
    if (own.dtype() == lamina::DType::sequence) {
      lamina::fail<lamina::Unsupported>("\"{}\" is a sequence, which C cannot take", name);
    }
    c_api::write_tensor({.name = name.c_str(),
                         .dtype = static_cast<int32_t>(own.dtype()),
                         .rank = static_cast<int32_t>(own.shape().size()),
                         .shape = own.shape().data(),
                         .data = own.data()},
                        tensor);
  });
}

void lamina_results_free(lamina_results* results) {
  const std::unique_ptr<lamina_results> owned(results);
}
