#include "fuzz/message_mutator.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <map>
#include <optional>
#include <random>
#include <vector>

namespace lamina::fuzz {
namespace {

using Wire = protozero::pbf_wire_type;

/// The messages of onnx.proto that hold others, and what is no message.
enum class Kind {
  model,
  function,
  graph,
  node,
  attribute,
  tensor,
  value,
  type,
  held,
  shape,
  flat,
  none
};

Kind kind_of_field(Kind parent, std::uint32_t number) {
  using enum Kind;
  static const std::map<std::pair<Kind, std::uint32_t>, Kind> kinds = {
      {{model, 7}, graph},      {{model, 8}, flat},      {{model, 25}, function},
      {{function, 7}, node},    {{graph, 1}, node},      {{graph, 5}, tensor},
      {{graph, 11}, value},     {{graph, 12}, value},    {{node, 5}, attribute},
      {{attribute, 5}, tensor}, {{attribute, 6}, graph}, {{value, 2}, type},
      {{type, 1}, held},        {{held, 2}, shape},      {{shape, 1}, flat}};
  const auto found = kinds.find({parent, number});
  return found != kinds.end() ? found->second : none;
}

struct Field {
  Kind parent;
  std::uint32_t number;
  Wire wire;
  std::uint64_t integer = 0;
  std::string bytes;
  std::optional<std::vector<Field>> fields;
};

std::vector<Field> parse(std::string_view bytes, Kind kind, int depth) {
  std::vector<Field> fields;
  for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
    Field& field = fields.emplace_back(Field{kind, reader.tag(), reader.wire_type()});
    if (field.wire == Wire::length_delimited) {
      field.bytes = reader.get_bytes();
      if (const Kind own = kind_of_field(kind, field.number); own != Kind::none && depth < 32) {
        field.fields = parse(field.bytes, own, depth + 1);
      }
    } else {
      field.integer = field.wire == Wire::varint    ? reader.get_uint64()
                      : field.wire == Wire::fixed32 ? reader.get_fixed32()
                                                    : reader.get_fixed64();
    }
  }
  return fields;
}

std::string serialize(const std::vector<Field>& fields) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Field& field : fields) {
    if (field.wire == Wire::length_delimited) {
      writer.add_bytes(field.number, field.fields ? serialize(*field.fields) : field.bytes);
    } else if (field.wire == Wire::varint) {
      writer.add_uint64(field.number, field.integer);
    } else if (field.wire == Wire::fixed32) {
      writer.add_fixed32(field.number, static_cast<std::uint32_t>(field.integer));
    } else {
      writer.add_fixed64(field.number, field.integer);
    }
  }
  return bytes;
}

struct Place {
  Field& field() const { return (*list)[index]; }

  std::vector<Field>* list;
  std::size_t index;
};

void list_places(std::vector<Field>& fields, std::vector<Place>& places) {
  for (std::size_t index = 0; index < fields.size(); ++index) {
    places.push_back({&fields, index});
    if (fields[index].fields) {
      list_places(*fields[index].fields, places);
    }
  }
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  void change(std::vector<Field>& message) {
    std::vector<Place> places;
    list_places(message, places);
    // Numbers are what sizes, axes and strides are made of.
    const bool wants_number = below(2) == 0;
    Place place = any_of(places);
    for (int tries = 0; wants_number && !is_number(place.field()) && tries < 32; ++tries) {
      place = any_of(places);
    }
    Field& field = place.field();
    const auto position = place.list->begin() + static_cast<std::ptrdiff_t>(place.index);
    const std::size_t way = below(wants_number ? 12 : 4);
    if (way == 0) {
      place.list->erase(position);
    } else if (way == 1) {
      place.list->insert(position, Field(field));
    } else if (wants_number && is_number(field)) {
      change_number(field);
    } else {
      field = stand_in_for(field, places);
    }
  }

 private:
  static bool is_number(const Field& field) {
    const bool is_raw_data = field.parent == Kind::tensor && field.number == 9;
    return field.wire != Wire::length_delimited || (is_raw_data && field.bytes.size() >= 4);
  }

  std::size_t below(std::size_t count) { return random_() % count; }

  template <class List>
  typename List::value_type any_of(const List& list) {
    return list[below(list.size())];
  }

  std::int64_t integer_near(std::uint64_t old) {
    const std::uint64_t power = (std::uint64_t{1} << below(64)) - below(2);
    return static_cast<std::int64_t>(any_of(std::array<std::uint64_t, 8>{
        old + 1, old - 1, 0, below(5), below(20), 0 - below(5), power, 0 - power}));
  }

  float any_real() {
    using Limits = std::numeric_limits<float>;
    const float size =
        any_of(std::array{0.F, 0.5F, 1.F, 3.F, 1e-6F, 1e4F, 3e9F, 1e19F, Limits::max(),
                          Limits::denorm_min(), Limits::infinity(), Limits::quiet_NaN()});
    return below(3) == 0 ? -size : size;
  }

  void change_number(Field& field) {
    if (field.wire == Wire::fixed32) {
      const float real = any_real();
      std::memcpy(&field.integer, &real, sizeof(real));
    } else if (field.wire != Wire::length_delimited) {
      field.integer = integer_near(field.integer);
    } else if (field.bytes.size() % 8 == 0 && below(3) != 0) {
      char* element = &field.bytes[below(field.bytes.size() / 8) * 8];
      std::int64_t integer = 0;
      std::memcpy(&integer, element, sizeof(integer));
      integer = integer_near(integer);
      std::memcpy(element, &integer, sizeof(integer));
    } else {
      const float real = any_real();
      std::memcpy(&field.bytes[below(field.bytes.size() / 4) * 4], &real, sizeof(real));
    }
  }

  /// Another field of its kind: one of this file, which rewires the graph, or of an earlier file,
  /// which brings other operators and attributes.
  Field stand_in_for(const Field& field, const std::vector<Place>& places) {
    static std::map<std::pair<Kind, std::uint32_t>, std::vector<Field>> seen;
    constexpr std::size_t kRemembered = 512;
    std::vector<Field>& earlier = seen[{field.parent, field.number}];
    earlier.resize(std::min(earlier.size() + 1, kRemembered), field);
    any_place_in(earlier) = field;
    std::vector<Place> alike;
    std::ranges::copy_if(places, std::back_inserter(alike), [&](const Place& other) {
      return other.field().parent == field.parent && other.field().number == field.number;
    });
    return alike.size() > 1 && below(2) == 0 ? any_of(alike).field() : any_place_in(earlier);
  }

  Field& any_place_in(std::vector<Field>& fields) { return fields[below(fields.size())]; }

  std::minstd_rand random_;
};

}  // namespace

std::string mutate_message(std::string_view bytes, unsigned seed) {
  std::vector<Field> message;
  try {
    message = parse(bytes, Kind::model, 0);
  } catch (const protozero::exception&) {
    return "";
  }
  if (!message.empty()) {
    Mutator(seed).change(message);
  }
  return serialize(message);
}

}  // namespace lamina::fuzz
