// A model as plain data. Axes keep ONNX's order; how they lie in memory is a matter for plans.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/attributes.h"
#include "graph/epilogue.h"
#include "lamina/tensor.h"
#include "lamina/value_info.h"

namespace lamina {

class Operator;

struct Value {
  /// The name, and whatever the file declares of the type and shape. Plans trust the declaration
  /// of graph inputs alone.
  ValueInfo info;
  /// Set for an initializer, a Constant node's output and a folded result.
  Tensor constant;
  /// The value of `Graph::original` that holds the same numbers, if one does. A pass that wants
  /// other numbers adds a value.
  ValueId original = kNoValue;
  /// Above zero in an integer program: the integers are the real numbers times this.
  double scale = 0;
  /// In an integer program: the value of `Graph::in_floats` that it stands for.
  ValueId in_floats = kNoValue;
};

/// One side of an If.
struct Condition {
  bool operator==(const Condition&) const = default;

  ValueId value = kNoValue;
  bool holds = true;
};

/// Whose memory a node works in.
enum class Side : std::uint8_t { undecided, host, device };

struct Node {
  /// Its name in the file, or else that of its first output.
  std::string name;
  /// Such as "Conv", or "com.example.Custom" outside the standard domain.
  std::string type;
  Attributes attributes;
  /// `kNoValue` stands for an optional one that is left out.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// The parsed attributes, shape rule and reference kernel. Null until operators are bound.
  std::shared_ptr<const Operator> op;
  /// Applied to the first output.
  Epilogue epilogue;
  /// The file's nodes that this one computes, as indices into `Model::file_nodes`.
  std::vector<int> origins;
  /// The branches that it lies in, the outermost first. It runs only if all of them are taken.
  /// No node of a program has any.
  std::vector<Condition> conditions;
  /// Decided once a program, if the session has a device.
  Side side = Side::undecided;

  /// The value at that input, or `kNoValue`.
  ValueId input(std::size_t index) const {
    return index < inputs.size() ? inputs[index] : kNoValue;
  }

  /// Every value that it reads: the inputs that are present, the epilogue's operands, and the
  /// conditions.
  std::vector<ValueId> reads() const;

  /// The outputs that are present.
  std::vector<ValueId> writes() const;

  /// For messages, such as `Conv "stem"`.
  std::string label() const;
};

struct Graph {
  ValueId add_value(std::string name, Tensor constant = {});
  const std::string& name(ValueId id) const { return values[id].info.name; }

  /// Converts to false for `kNoValue` and for a value that is not constant.
  Tensor constant(ValueId id) const { return id == kNoValue ? Tensor() : values[id].constant; }

  /// Adding one moves none, so that facts may refer to their names.
  std::deque<Value> values;
  /// A node comes after those whose outputs it reads.
  std::vector<Node> nodes;
  /// Those that the caller feeds, so never a constant.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// The file's own nodes, before any rewrite, which a run can be checked against.
  std::shared_ptr<const Graph> original;
  /// For an integer program: makes the float graph that it was lowered from again. That has values
  /// which the file has not, such as a cell's gates.
  std::function<Graph()> in_floats;
};

/// Throws `InvalidModel` unless each value has one definition that comes before its uses, and each
/// epilogue reads only what exists.
void validate(const Graph& graph);

/// Who writes and who reads each value, by index into `Graph::nodes`.
class Uses {
 public:
  static constexpr int kNone = -1;

  explicit Uses(const Graph& graph);

  int writer(ValueId id) const { return writers_[id]; }
  /// In order, each node once.
  const std::vector<int>& readers(ValueId id) const { return readers_[id]; }
  bool is_output(ValueId id) const { return outputs_[id]; }

  /// The node that alone needs the value, or `kNone`.
  int sole_reader(ValueId id) const {
    return !outputs_[id] && readers_[id].size() == 1 ? readers_[id][0] : kNone;
  }

 private:
  std::vector<int> writers_;
  std::vector<std::vector<int>> readers_;
  std::vector<bool> outputs_;
};

struct FileNode {
  std::string name;
  std::string type;
};

struct Model {
  Graph graph;
  /// The nodes as the file has them, for reports.
  std::vector<FileNode> file_nodes;
  std::int64_t ir_version = 0;
  /// The version of each imported domain; the standard one is "".
  std::map<std::string, std::int64_t> opsets;
  std::string producer;
  std::map<std::string, std::string> metadata;
  /// The inputs that the file of a reduced step brings along, by name.
  std::map<std::string, Tensor> samples;
  /// Where each file of external data was found, by the name that the model gives it.
  std::map<std::string, std::string> external_files;
  /// Of the file's bytes, if the reader was asked for it.
  std::string fingerprint;
};

}  // namespace lamina
