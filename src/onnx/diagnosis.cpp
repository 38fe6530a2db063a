#include "onnx/diagnosis.h"

#include <algorithm>
#include <array>
#include <string>

#include "onnx/proto.h"
#include "onnx/wire.h"

namespace lamina::onnx {
namespace {

using namespace std::string_view_literals;

/// How much of a file's start is searched for text.
constexpr std::size_t kHeadBytes = 1024;

struct Signature {
  std::size_t offset;
  std::string_view mark;
  std::string_view advice;
};

constexpr std::string_view kPickle =
    "this is a Python pickle, such as an old PyTorch checkpoint, not an ONNX model; load it in "
    "PyTorch and export it with torch.onnx.export";

constexpr auto kSignatures = std::to_array<Signature>({
    {0, "GGUF", "this is a GGUF file, not an ONNX model; export the original model to ONNX"},
    {4, "TFL3", "this is a TFLite model, not an ONNX model; convert it with tf2onnx"},
    {4, "ORTM",
     "this is in ONNX Runtime's own ORT format; use the .onnx file that it was made from"},
    {0, "\x89HDF\r\n",
     "this is an HDF5 file, such as a Keras model, not an ONNX model; convert it with tf2onnx"},
    // A 64-bit length, which is far below 2^32, comes before the header's JSON.
    {4, "\0\0\0\0{"sv,
     "this is a safetensors file, which holds weights but no graph; load them into their model "
     "and export that to ONNX"},
    {0, "\x1f\x8b", "this is compressed with gzip; unpack it first, with gunzip or tar"},
    {0, "\x93NUMPY", "this is a NumPy array, not an ONNX model; give it as an input"},
    {0, "\x80\x02", kPickle},
    {0, "\x80\x03", kPickle},
    {0, "\x80\x04", kPickle},
    {0, "\x80\x05", kPickle},
});

bool is_text(std::string_view head) {
  return std::ranges::all_of(head, [](unsigned char byte) {
    return byte >= ' ' || byte == '\t' || byte == '\n' || byte == '\r';
  });
}

bool is_html(std::string_view head) {
  std::string lower(head);
  for (char& letter : lower) {
    letter = letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
  }
  return lower.find("<!doctype html") != std::string::npos ||
         lower.find("<html") != std::string::npos;
}

/// A model's second field is a string, so no model passes as a tensor.
bool is_tensor(std::string_view bytes) {
  try {
    return parse_tensor(bytes).data_type > 0;
  } catch (const WireError&) {
    return false;
  }
}

}  // namespace

bool is_lfs_pointer(std::string_view bytes) {
  return bytes.starts_with("version https://git-lfs.");
}

std::string_view diagnose(std::string_view bytes) {
  const std::string_view head = bytes.substr(0, kHeadBytes);
  if (bytes.empty()) {
    return "the file is empty; download or export the model again";
  }
  if (is_lfs_pointer(bytes)) {
    return "this is a Git LFS pointer, not the model itself; fetch the model with `git lfs pull`";
  }
  if (head.starts_with("PK\x03\x04")) {
    return head.find(".pkl") != std::string_view::npos
               ? "this is a PyTorch checkpoint, not an ONNX model; load it in PyTorch and export "
                 "it "
                 "with torch.onnx.export"
               : "this is a zip archive, not an ONNX model; unpack it or, if it is a PyTorch "
                 "checkpoint, export the model with torch.onnx.export";
  }
  for (const auto& [offset, mark, advice] : kSignatures) {
    if (head.size() > offset && head.substr(offset).starts_with(mark)) {
      return advice;
    }
  }
  if (is_text(head)) {
    return is_html(head) ? "this is an HTML page, not an ONNX model; download the model again, "
                           "from the link to the raw file"
                         : "this is text, not a binary ONNX model; if it is a model in JSON or "
                           "text form, convert it with onnx.load and onnx.save";
  }
  if (is_tensor(bytes)) {
    return "this is a single tensor (a TensorProto), not an ONNX model; give it as an input";
  }
  return {};
}

}  // namespace lamina::onnx
