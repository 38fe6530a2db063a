"""What explain says of steps, of nodes left alone, and of nodes in no step."""

import itertools
import random

import numpy as np
import onnx.parser
import pytest

import lamina

IMAGE = (1, 16, 6, 6)


def explain(body, *, inputs="", outputs="float y", feeds=None, **options):
    """Of nodes in ONNX's text syntax, which have the image `x` and the 1x1 weight `w` at hand."""
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21]>
        g (float[1,16,6,6] x {inputs}) => ({outputs.replace("float ", "float[] ")}) {{ {body} }}""")
    weight = np.ones((16, 16, 1, 1), "float32")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    session = lamina.Session(model.SerializeToString(), **options)
    report = session.explain({"x": np.ones(IMAGE, "float32"), **(feeds or {})})
    in_steps = {node for step in report["steps"] for node in step["nodes"]}
    not_run = {entry["node"] for entry in report["not_run"]}
    assert not in_steps & not_run
    assert in_steps | not_run >= {node.output[0] for node in model.graph.node}
    return report


def codes(report, key):
    return {entry["node"]: entry["code"] for entry in report[key]}


def test_what_is_fused_is_not_listed():
    assert explain("c = Conv(x, w)  s = Add(c, x)  y = Relu(s)")["not_fused"] == []


@pytest.mark.parametrize(
    ("body", "options", "code", "words"),
    [
        ("c = Conv(x, w)  y = Relu(c)", {"fuse": False}, "fusion_off", "fusion is off"),
        ("c = Conv(x, w)  y = Relu(c)", {"backend": "reference"}, "fusion_off", "reference"),
        ("y = Relu(x)", {}, "graph_input", '"x" is an input of the model'),
        (
            "c = Conv(x, w)  y = Relu(c)",
            {"outputs": "float y, float c"},
            "is_output",
            '"c" of Conv "c" is an output',
        ),
        (
            "c = Conv(x, w)  y = Relu(c)  z = GlobalMaxPool(c)",
            {"outputs": "float y, float z"},
            "other_reader",
            'Conv "c" is also read by GlobalMaxPool "z"',
        ),
        (
            "c = Conv(x, w)  y = Relu(c)  z = NonZero(c)",
            {"outputs": "float y, int64[2,?] z"},
            "other_reader",
            "a later plan",
        ),
        ("s = Softmax(x)  y = Relu(s)", {}, "no_epilogue", 'Softmax "s" takes no epilogue'),
        (
            "p = GlobalMaxPool(x)  c = Conv(p, w)  y = Mul(x, c)",
            {},
            "larger_result",
            '[1,16,6,6] is larger than the [1,16,1,1] of Conv "c"',
        ),
        (
            "i = Cast<to = 7>(x)  y = Neg(i)",
            {"outputs": "int64[] y"},
            "no_fused_form",
            '"y" is int64',
        ),
        ("c = Conv(x, w)  y = Atan(c)", {}, "no_fused_form", "no instruction for this Atan"),
        ("d = Det(x)  y = Relu(d)", {}, "no_epilogue", 'Det "d" runs on reference'),
        (
            'i = Cast<to = 13>(x)  y = BitShift<direction = "LEFT">(i, i)',
            {"outputs": "uint64[] y"},
            "no_kernel",
            "runs on reference",
        ),
        (
            "n = NonZero(x)  f = Cast<to = 1>(n)  u = Unique(f)  y = Relu(u)",
            {},
            "earlier_plan",
            '"u" comes from an earlier plan',
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "_" in value else "",
)
def test_why_a_node_is_left_alone(body, options, code, words):
    report = explain(body, **options)
    (entry,) = [entry for entry in report["not_fused"] if entry["node"] == "y"]
    assert entry["code"] == code
    assert words in entry["reason"]
    assert "y" in report["steps"][entry["step"]]["nodes"]


def test_each_node_of_a_bare_chain_tells_what_stopped_the_chain():
    report = explain("s = Softmax(x)  a = Tanh(s)  b = Add(a, x)  y = Relu(b)")
    assert codes(report, "not_fused") == dict.fromkeys("aby", "no_epilogue")
    assert len({entry["step"] for entry in report["not_fused"]}) == 1


def test_a_chain_beyond_the_limit():
    chain = " ".join(f"t{index + 1} = Tanh(t{index})" for index in range(200))
    report = explain(f"t0 = Conv(x, w) {chain} y = Relu(t200)")
    (conv,) = [step for step in report["steps"] if "Conv" in step["ops"]]
    assert len(conv["nodes"]) + len(report["not_fused"]) == 202
    assert set(codes(report, "not_fused").values()) == {"epilogue_limit"}


@pytest.mark.parametrize("seed", range(60))
def test_the_reasons_hold_in_random_graphs(seed):
    """These are too small for any limit, which is what remains when no other cause is found."""
    draw = random.Random(seed)
    names, nodes = ["x"], {}
    for index in range(9):
        a, b = draw.choice(names[-2:]), draw.choice(names)
        names.append(f"v{index}")
        nodes[names[-1]] = draw.choice(
            [("Conv", a, "w")] * 3
            + [("Tanh", a), ("Relu", a), ("Add", a, b), ("Mul", b, a)]
            + [("Softmax", a), ("GlobalMaxPool", a)]
        )
    outputs = {names[-1], draw.choice(names[1:])}
    report = explain(
        " ".join(f"{name} = {op}({','.join(reads)})" for name, (op, *reads) in nodes.items()),
        outputs=", ".join(f"float {name}" for name in sorted(outputs)),
    )
    elementwise = {"Tanh", "Relu", "Add", "Mul"}
    alone = [step for step in report["steps"] if step["ops"] and set(step["ops"]) <= elementwise]
    assert set(codes(report, "not_fused")) == {node for step in alone for node in step["nodes"]}
    for entry in report["not_fused"]:
        step = report["steps"][entry["step"]]
        reads = {value["name"] for value in step["inputs"]}
        read_elsewhere = {
            value["name"]
            for other in report["steps"]
            if other is not step and other["nodes"]
            for value in other["inputs"]
        }
        holds = {
            "graph_input": reads == {"x"},
            "is_output": reads & outputs,
            "other_reader": reads & read_elsewhere,
            "no_epilogue": any(
                nodes[name][0] in ("Softmax", "GlobalMaxPool") for name in reads - {"x"}
            ),
            "larger_result": any(
                value["shape"] != step["outputs"][0]["shape"] for value in step["inputs"]
            ),
        }
        assert holds.get(entry["code"]), entry


@pytest.mark.parametrize(
    ("body", "options", "words"),
    [
        ("y = Transpose<perm = [3, 1, 2, 0]>(x)", {}, 'output "y" must be delivered'),
        ("y = Identity(x)", {}, "an input's memory holds it"),
        ("c = Conv(x, w)  y = Conv(c, w)", {}, "it lies with its channels last"),
        ("c = Conv(x, w)  y = Det(c)", {}, '(Det) needs "c" in row-major order'),
        (
            "y = MatMul(m, m)",
            {"inputs": ", float[64,64] m", "feeds": {"m": np.ones((64, 64), "float32")}},
            '(matmul) needs "m" packed',
        ),
        (
            "y = Softmax(h)",
            {
                "inputs": ", float16[4] h",
                "outputs": "float16[4] y",
                "feeds": {"h": np.ones(4, "float16")},
            },
            'needs "h" in float32',
        ),
    ],
)
def test_why_a_step_was_added(body, options, words):
    steps = explain(body, **options)["steps"]
    assert all(("reason" in step) == (not step["nodes"]) for step in steps)
    assert any(words in step.get("reason", "") for step in steps), steps


def test_the_nodes_in_no_step():
    report = explain("""
        two = Constant<value_float = 2.0>()
        four = Mul(two, two)
        spare = Exp(x)
        shape = Shape(x)
        rows = Constant<value_ints = [0, 1, 3, 2]>()
        swapped = Gather(shape, rows)
        scaled = Mul(x, four)
        y = Reshape(scaled, swapped)""")
    assert codes(report, "not_run") == {
        **dict.fromkeys(["two", "four", "rows"], "constant"),
        **dict.fromkeys(["shape", "swapped"], "shapes"),
        "spare": "unused",
    }


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(("go", "passed_over"), [(True, ["size", "b"]), (False, ["a"])])
def test_a_branch_that_is_not_taken(backend, go, passed_over):
    report = explain(
        """y = If(go) <then_branch = t () => (float[] a) { a = Relu(x) },
            else_branch = e () => (float[] b) { size = Shape(x) b = Expand(x, size) }>""",
        inputs=", bool go",
        feeds={"go": np.array(go)},
        backend=backend,
    )
    assert codes(report, "not_run") == {
        "y": "handed_on",
        "size": "shapes",
        **dict.fromkeys(passed_over, "branch_not_taken"),
    }


@pytest.mark.parametrize("trips", [0, 2])
def test_a_loop_that_makes_no_trip(trips):
    report = explain(
        """y = Loop(n, "", x) <body = b (int64 i, bool c, float[] s) => (bool c, float[] t) {
            t = Relu(s) }>""",
        inputs=", int64 n",
        feeds={"n": np.array(trips)},
    )
    assert codes(report, "not_run") == ({} if trips else {"t": "branch_not_taken"})
    assert codes(report, "not_fused") == ({"t": "earlier_plan"} if trips else {})


def test_steps_are_numbered_by_plan():
    report = explain("r = Relu(x)  n = NonZero(r)  y = Cast<to = 1>(n)")
    assert [(step["nodes"], step["plan"], step["backend"]) for step in report["steps"]] == [
        (["r"], 0, "cpu"),
        (["n"], 1, "reference"),
        (["y"], 2, "cpu"),
    ]


def test_places_and_live_bytes():
    report = explain("a = Relu(x)  b = Tanh(a)  c = Exp(b)  y = Add(a, c)", backend="reference")
    size = 4 * np.prod(IMAGE)
    assert [step["live_bytes"] for step in report["steps"]] == [size, 2 * size, 3 * size, 2 * size]
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": list(IMAGE)}]
    values = {
        value["name"]: value
        for step in report["steps"]
        for value in step["inputs"] + step["outputs"]
    }
    assert (values["x"]["memory"], values["y"]["memory"]) == ("input", "output")
    assert "offset" not in values["x"]
    offsets = sorted(values[name]["offset"] for name in "abc")
    assert all(b - a >= size for a, b in itertools.pairwise([*offsets, report["arena_bytes"]]))


def test_the_offset_of_a_view_lies_inside_its_source():
    steps = explain("r = Relu(x)  a, b = Split<axis = 1, num_outputs = 2>(r)  y = Add(a, b)")[
        "steps"
    ]
    (split,) = [step for step in steps if step["ops"] == ["Split"]]
    (whole,), (first, second) = split["inputs"], split["outputs"]
    assert first["offset"] == whole["offset"]
    assert second["offset"] == whole["offset"] + 8 * 4 * whole["strides"][1]
    assert split["bytes"] == 0


@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("y = Mul(x, x)", 2 * 576 * 4),
        ("i = Constant<value_ints = [3, 1]>()  y = Gather<axis = 1>(x, i)", 2 * 72 * 4 + 16),
    ],
)
def test_bytes_count_what_is_really_read(body, size):
    (step,) = explain(body, backend="reference")["steps"]
    assert step["bytes"] == size
