#include "backends/gpu/accessors.h"

#include <fmt/format.h>

#include <algorithm>

namespace lamina::gpu {
namespace {

using Use = Call::Use;

/// A quad of n-byte elements is n words.
int words_in_quad(const Array& array) {
  return static_cast<int>(size_of(array.stored));
}

int natural_item_words(const Call::Argument& argument) {
  const bool by_quads = argument.use == Use::read_quads || argument.use == Use::write;
  return by_quads ? std::min(words_in_quad(argument.array), 4) : 1;
}

/// Writes the macros of one argument. `W` stands for the slot's items.
class AccessorWriter {
 public:
  AccessorWriter(const Call::Argument& argument, int item_words, size_t slot)
      : name_(argument.name),
        array_(argument.array),
        item_words_(item_words),
        items_(fmt::format("words{}", slot)) {}

  std::string reading_quads() const {
    const int words = words_in_quad(array_);
    std::string quad = items_ + "[i]";
    if (item_words_ != words) {
      std::vector<std::string> parts(words);
      for (int word = 0; word < words; ++word) {
        parts[word] = fmt::format("{}[{} * (i) + {}]", items_, words, word);
      }
      quad = fmt::format("make_words{}({})", words, fmt::join(parts, ", "));
    }
    return macro("words(i)", quad) +
           macro("quad(i)", fmt::format("reals_of_{}({})", words == 2 ? "halves" : "words", quad));
  }

  std::string reading_elements() const {
    const std::string element = name_ + "_element(i)";
    std::string text = macro("word(i)", items_ + "[i]") + macro("element(i)", element_text());
    if (array_.stored == DType::int64) {
      return text + macro("real(i)", fmt::format("real_of_int64({})", element)) +
             macro("index(i)", fmt::format("index_of_int64({})", element));
    }
    if (array_.is_real()) {
      return text + macro("real(i)", element);
    }
    if (array_.stored == DType::uint32 || array_.stored == DType::uint64) {
      const char* convert = array_.stored == DType::uint32 ? "to_real" : "real_of_uint64";
      return text + macro("real(i)", fmt::format("{}({})", convert, element));
    }
    const int spare = array_.stored == DType::int8 ? 24 : array_.stored == DType::int16 ? 16 : 0;
    text += macro("index(i)", fmt::format("(to_int({0} << {1}) >> {1})", element, spare));
    return text + macro("real(i)", fmt::format("to_real({}_index(i))", name_));
  }

  std::string writing() const {
    const std::vector<std::string> words = stored_words();
    std::string stores;
    for (size_t first = 0; first < words.size(); first += item_words_) {
      const auto item = std::span(words).subspan(first, item_words_);
      stores += fmt::format(
          " {}[{} * (i) + {}] = {};", items_, words.size() / item_words_, first / item_words_,
          item_words_ == 1 ? item[0]
                           : fmt::format("make_words{}({})", item_words_, fmt::join(item, ", ")));
    }
    std::string text = macro("store_elements(i, e)", "{" + stores + " }");
    text += macro("words(i)", items_ + "[i]");
    if (array_.is_real()) {
      text += macro("store(i, value)",
                    fmt::format("{{ vec4 q_ = value; float e_[4]; e_[0] = q_.x; e_[1] = q_.y; "
                                "e_[2] = q_.z; e_[3] = q_.w; {}_store_elements(i, e_) }}",
                                name_));
    }
    return text;
  }

 private:
  std::string macro(std::string_view head, std::string_view body) const {
    return fmt::format("#define {}_{} {}\n", name_, head, body);
  }

  std::string element_text() const {
    const std::string pair = fmt::format("({}[(i) >> 1] >> to_word(((i) & 1) << 4))", items_);
    switch (size_of(array_.stored)) {
      case 1:
        return fmt::format("(({}[(i) >> 2] >> to_word(((i) & 3) << 3)) & 0xFFu)", items_);
      case 2:
        return array_.is_real() ? "low_half" + pair : fmt::format("({} & 0xFFFFu)", pair);
      case 4:
        return array_.is_real() ? fmt::format("real_of_bits({}[i])", items_) : items_ + "[i]";
      default:
        return fmt::format("make_words2({0}[2 * (i)], {0}[2 * (i) + 1])", items_);
    }
  }

  /// Those of the four elements `e`.
  std::vector<std::string> stored_words() const {
    if (array_.stored == DType::float32) {
      return {"bits_of_real(e[0])", "bits_of_real(e[1])", "bits_of_real(e[2])",
              "bits_of_real(e[3])"};
    }
    if (array_.stored == DType::float16) {
      return {"pack_halves(e[0], e[1])", "pack_halves(e[2], e[3])"};
    }
    switch (size_of(array_.stored)) {
      case 1:
        return {"e[0] | e[1] << 8 | e[2] << 16 | e[3] << 24"};
      case 2:
        return {"e[0] | e[1] << 16", "e[2] | e[3] << 16"};
      case 4:
        return {"e[0]", "e[1]", "e[2]", "e[3]"};
      default:
        return {"e[0].x", "e[0].y", "e[1].x", "e[1].y", "e[2].x", "e[2].y", "e[3].x", "e[3].y"};
    }
  }

  const std::string& name_;
  const Array& array_;
  int item_words_;
  std::string items_;
};

}  // namespace

std::vector<Slot> assign_slots(const Call& call) {
  std::vector<Slot> slots;
  for (const Call::Argument& argument : call.arguments) {
    const int buffer = argument.array.address.buffer;
    const int words = natural_item_words(argument);
    auto slot = std::ranges::find_if(slots, [&](const Slot& other) {
      return argument.is_read_only() && !other.is_written && other.buffer == buffer;
    });
    if (slot == slots.end()) {
      slot =
          slots.insert(slot, {buffer, words, argument.use != Use::write, !argument.is_read_only()});
    }
    slot->item_words = slot->item_words == words ? words : 1;
    slot->arguments.push_back(&argument);
  }
  return slots;
}

std::string_view item_type(const Slot& slot) {
  return slot.item_words == 1 ? "uint" : slot.item_words == 2 ? "uvec2" : "uvec4";
}

std::string write_accessors(const Slot& slot, size_t index) {
  std::string text;
  for (const Call::Argument* argument : slot.arguments) {
    const AccessorWriter writer(*argument, slot.item_words, index);
    text += fmt::format("#define {}_buffer words{}\n", argument->name, index);
    if (argument->use == Use::read_quads) {
      text += writer.reading_quads();
    }
    if (argument->use == Use::read_elements || argument->use == Use::update) {
      text += writer.reading_elements();
    }
    if (!argument->is_read_only()) {
      text += writer.writing();
    }
  }
  return text;
}

std::string_view element_type(DType stored) {
  return Array{.stored = stored}.is_real() ? "float" : size_of(stored) == 8 ? "uvec2" : "uint";
}

}  // namespace lamina::gpu
