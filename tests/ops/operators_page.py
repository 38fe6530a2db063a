"""Writes docs/operators.md from what the engine does. `scripts/list-operators` runs this."""

import copy
import re
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import lamina
from ops.suite import OTHERWISE_CHECKED, REFUSED, arrays, cases, row_of, single_nodes

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "operators.md"
# Control flow and containers are the runtime's work, on every backend.
CONTROL = re.compile(r"If|Loop|Scan|Optional.*|Sequence.*|.*(To|From)Sequence")

TEXT = """\
# Operators

`scripts/list-operators` writes this page by trying each operator on the engine, and a test keeps it
current. [Limits and choices](operator-limits.md) has what a table cannot say. A model that needs
other operators is refused when it is loaded, with all of them listed in one message.

## The standard domain

Lamina has {present} of the {standard} operators of opset {opset}, and reads their older forms too.

- **From** is the oldest opset that is read, if the operator is older than that.
- **On the CPU** lists the types of the first input with which one of ONNX's tests of the operator
  runs in tuned kernels alone. Types that those tests lack may be tuned too, and other forms may
  not be; `lamina explain` shows it for a model. *Reference* means that no test runs that way, and
  *no kernel* that planning computes them all. A blank means that ONNX has no such test.

| Operator | From | Rewritten on import | On the CPU |
| --- | --- | --- | --- |
{rows}

Lamina lacks {missing}.

## ONNX Runtime's operators

These are rewritten into standard operators on import. An attribute, input or output that the
rewrite cannot honour is refused by name.

| Domain | Operators |
| --- | --- |
{foreign}

## Lamina's operators

The domain `ai.lamina` has `ImageToTensor`, `TensorToImage`, `NormalizePlanarYUV`, and an
`InstanceNormalization` that also gives its moments. [Camera frames](camera.md) defines them.
It also has [the gradients of deformable convolution](deform-conv.md#onnx).

## ONNX's backend suite

Lamina passes {passes:,} of the {total:,} node and simple cases of onnx {version}, through
`lamina.onnx_backend`, on the `cpu` and `reference` backends. `tests/ops/suite.py` lists the rest.

| Cases | Outcome | Reason |
| --- | --- | --- |
{listed}
"""


def complaint(op, opset):
    """What loading a bare node says, if anything."""
    node = helper.make_node(op, ["x"], ["y"])
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
    graph = helper.make_graph([node], "test", [x], [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    try:
        lamina.Session(model.SerializeToString())
    except lamina.Error as error:
        return str(error)
    return ""


def exists(op):
    return f"does not have: {op} (" not in complaint(op, onnx.defs.onnx_opset_version())


def oldest_opset(op):
    found = re.search(r"reads that operator from opset (\d+)", complaint(op, 1))
    return found[1] if found else ""


def expanded():
    """The types in the tables of expansions."""
    sources = "".join(path.read_text() for path in (ROOT / "src" / "onnx").glob("expand_*.cpp"))
    return sorted(re.findall(r'\{"([\w.]+)",\s+expand_\w+\}', sources))


def kernel_of(case):
    """Gives "tuned", "reference" or "no kernel". As in exported models, only the data is fed."""
    model = copy.deepcopy(case.model)
    feeds = {}
    for index, array in enumerate(arrays(case.data_sets[0][0])):
        value = model.graph.input[index]
        if index == 0 or not value.type.HasField("tensor_type"):
            feeds[value.name] = array
        else:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
    session = lamina.Session(model.SerializeToString())
    steps = session.explain({value.name: feeds[value.name] for value in session.inputs})["steps"]
    backends = {step["backend"] for step in steps if step["nodes"]}
    return "reference" if "reference" in backends else "tuned" if backends else "no kernel"


def describe_kernels():
    types = defaultdict(lambda: defaultdict(set))
    for case in single_nodes():
        inputs = arrays(case.data_sets[0][0])
        op = case.model.graph.node[0].op_type
        if not CONTROL.fullmatch(op) and not (inputs and isinstance(inputs[0], list)):
            types[op][kernel_of(case)].add(inputs[0].dtype.name if inputs else "")
    return {
        op: ", ".join(sorted(kinds["tuned"]))
        or ("reference" if kinds["reference"] else "no kernel")
        for op, kinds in types.items()
    }


def quote(names):
    return ", ".join(f"`{name}`" for name in names)


def write_page():
    schemas = onnx.defs.get_all_schemas()
    standard = sorted({schema.name for schema in schemas if not schema.domain}, key=str.lower)
    present = list(filter(exists, standard))
    rewritten = expanded()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the cpu backend has no kernel", RuntimeWarning)
        kernels = describe_kernels()
    kernels |= dict.fromkeys(filter(CONTROL.fullmatch, present), "run between plans")
    rows = [
        f"| `{op}` | {oldest_opset(op)} | {'yes' * (op in rewritten)} | {kernels.get(op, '')} |"
        for op in present
    ]
    domains = defaultdict(list)
    for name in rewritten:
        if name not in standard and not name.startswith("ai.lamina."):
            domain, _, op = name.rpartition(".")
            domains[f"`{domain}`" if domain else "None given"].append(op)
    table = REFUSED + OTHERWISE_CHECKED
    found = [row_of(table, case.name) for kind in ("node", "simple") for case in cases(kind)]
    outcomes = ["Refused"] * len(REFUSED) + ["Checked otherwise"] * len(OTHERWISE_CHECKED)
    listed = [
        f"| {found.count(row)} | {outcome} | {row[0]} |"
        for row, outcome in zip(table, outcomes, strict=True)
    ]
    return TEXT.format(
        present=len(present),
        standard=len(standard),
        opset=onnx.defs.onnx_opset_version(),
        rows="\n".join(rows),
        missing=quote(op for op in standard if op not in present),
        foreign="\n".join(f"| {domain} | {quote(ops)} |" for domain, ops in domains.items()),
        passes=found.count(None),
        total=len(found),
        version=onnx.__version__,
        listed="\n".join(listed),
    )


if __name__ == "__main__":
    PAGE.write_text(write_page())
