// An axis of size one takes no part, which settles broadcasting. A program may rely on which those
// are; all other sizes are read when it is planned.

#include <algorithm>

#include "base/elements.h"
#include "ops/axis_views.h"
#include "ops/einsum.h"
#include "ops/registry.h"
#include "passes/spelling.h"
#include "passes/typed.h"

namespace lamina {
namespace {

class EinsumSpeller {
 public:
  explicit EinsumSpeller(Spelling& nodes) : nodes_(nodes) {}

  ValueId spell(const Node& node, const Facts& facts) {
    auto [inputs, result] = operator_as<Einsum>(node)->labels(ArgumentList(facts, node.inputs));
    std::vector<Term> terms;
    terms.reserve(inputs.size());
    for (size_t index = 0; index < inputs.size(); ++index) {
      Term& term = terms.emplace_back(Term{node.inputs[index], inputs[index]});
      for (size_t axis = 0; axis < term.labels.size(); ++axis) {
        term.labels[axis] = facts[term.id].shape[axis] == 1 ? kSingle : term.labels[axis];
      }
    }
    while (terms.size() > 1) {
      // One that shares no label with the first would make an outer product, so it waits.
      const auto shares = [&](const Term& term) {
        return !among(term.labels, terms[0].labels).empty();
      };
      auto partner = std::find_if(terms.begin() + 1, terms.end(), shares);
      partner = partner != terms.end() ? partner : terms.begin() + 1;
      const Term other = *partner;
      terms.erase(partner);
      std::string needed;
      for (size_t index = 1; index < terms.size(); ++index) {
        needed += terms[index].labels;
      }
      terms[0] = multiply(terms[0], other, needed + result);
    }
    return arrange(sum(terms[0], result), result).id;
  }

 private:
  using Axis = ReshapeByAxes::Axis;

  /// The label of every axis of size one.
  static constexpr char kSingle = ' ';

  struct Term {
    ValueId id;
    std::string labels;
  };

  /// Each of the labels once, if it is among the others or, when not `inside`, if it is not.
  static std::string among(const std::string& labels, const std::string& others,
                           bool inside = true) {
    std::string result;
    for (const char label : labels) {
      if (label != kSingle && (others.find(label) != std::string::npos) == inside &&
          result.find(label) == std::string::npos) {
        result += label;
      }
    }
    return result;
  }

  /// A view with one axis for each wanted label, of size one if the term lacks it.
  Term arrange(const Term& term, std::string wanted) {
    std::vector<std::vector<int>> sources(wanted.size());
    for (size_t axis = 0; axis < wanted.size(); ++axis) {
      for (int source = 0; source < std::ssize(term.labels); ++source) {
        if (term.labels[source] == wanted[axis] && wanted[axis] != kSingle) {
          sources[axis].push_back(source);
        }
      }
      wanted[axis] = sources[axis].empty() ? kSingle : wanted[axis];
    }
    if (wanted == term.labels) {
      return term;
    }
    return {nodes_.add(std::make_shared<const PickAxes>(std::move(sources)), {term.id}), wanted};
  }

  /// Sums over the labels that are not needed.
  Term sum(const Term& term, const std::string& needed) {
    const std::string summed = among(term.labels, needed, false);
    if (summed.empty()) {
      return term;
    }
    const Term distinct = arrange(term, among(term.labels, term.labels));
    Shape axes(summed.size());
    std::ranges::transform(summed, axes.begin(),
                           [&](char label) { return distinct.labels.find(label); });
    const ValueId list = nodes_.constant(make_tensor({std::ssize(axes)}, axes));
    return {nodes_.add("ReduceSum", {distinct.id, list}, {{"keepdims", int64_t{0}}}),
            among(distinct.labels, needed)};
  }

  /// The term as [batch..., rows, columns]. The sizes of `inner` are checked against the other
  /// term's, since MatMul sees only their product.
  ValueId as_matrices(const Term& term, const std::string& batch, const std::string& rows,
                      const std::string& columns, const Term& other, const std::string& inner) {
    const auto or_single = [](const std::string& labels) {
      return labels.empty() ? std::string(1, kSingle) : labels;
    };
    const Term arranged = arrange(term, batch + or_single(rows) + or_single(columns));
    if (rows.size() <= 1 && columns.size() <= 1) {
      return arranged.id;
    }
    std::vector<std::vector<Axis>> factors(batch.size() + 2);
    for (size_t axis = 0; axis < arranged.labels.size(); ++axis) {
      const size_t row_end = batch.size() + or_single(rows).size();
      factors[std::min(axis, batch.size()) + (axis >= row_end ? 1 : 0)].push_back({0, axis});
    }
    std::vector<ValueId> inputs{arranged.id};
    std::vector<std::pair<Axis, Axis>> pairs;
    if (inner.size() > 1 && !nodes_.is_constant(arranged.id)) {
      inputs.push_back(other.id);
      pairs.reserve(inner.size());
      for (const char label : inner) {
        pairs.emplace_back(Axis{0, arranged.labels.find(label)}, Axis{1, other.labels.find(label)});
      }
    }
    return nodes_.add(std::make_shared<const ReshapeByAxes>(factors, pairs), std::move(inputs));
  }

  Term multiply(Term a, Term b, const std::string& needed) {
    a = sum(a, needed + b.labels);
    b = sum(b, needed + a.labels);
    // A weight goes on the right, where it is packed once. Failing that, so does the operand with
    // the result's last axis, which may save a transposition.
    const bool has_last = !needed.empty() && b.labels.find(needed.back()) == std::string::npos;
    if (nodes_.is_constant(a.id) || (!nodes_.is_constant(b.id) && has_last)) {
      std::swap(a, b);
    }
    const std::string shared = among(a.labels, b.labels);
    const std::string batch = among(shared, needed);
    const std::string inner = among(shared, needed, false);
    const std::string rows = among(a.labels, shared, false);
    const std::string columns = among(b.labels, shared, false);
    if (inner.empty() || (rows.empty() && columns.empty())) {
      const std::string both = a.labels + b.labels;
      const std::string all = among(needed, both) + inner;
      return sum({nodes_.add("Mul", {arrange(a, all).id, arrange(b, all).id}), all}, needed);
    }
    const ValueId product = nodes_.add("MatMul", {as_matrices(a, batch, rows, inner, b, inner),
                                                  as_matrices(b, batch, inner, columns, a, inner)});
    if (rows.size() <= 1 && columns.size() <= 1) {
      return {product, batch + (rows + kSingle)[0] + (columns + kSingle)[0]};
    }
    const std::string labels = batch + rows + columns;
    std::vector<std::vector<Axis>> factors;
    factors.reserve(labels.size());
    for (const char label : labels) {
      const size_t in_a = a.labels.find(label);
      factors.push_back(
          {in_a != std::string::npos ? Axis{1, in_a} : Axis{2, b.labels.find(label)}});
    }
    const auto view =
        std::make_shared<const ReshapeByAxes>(factors, std::vector<std::pair<Axis, Axis>>());
    return {nodes_.add(view, {product, a.id, b.id}), labels};
  }

  Spelling& nodes_;
};

}  // namespace

void expand_einsum(Graph& graph, const PassContext& context) {
  spell_nodes(graph, [&](const Node& node, Spelling& nodes) {
    return operator_as<Einsum>(node) != nullptr && context.owns(node)
               ? EinsumSpeller(nodes).spell(node, context.facts)
               : kNoValue;
  });
}

}  // namespace lamina
