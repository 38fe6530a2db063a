"""The page of --html, as a user meets it in a browser."""

import json
import random
import resource
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_graph, make_node

from python import tiny_models
from python.tiny_models import build, value
from support.browser import Browser

HOSTILE = [
    '</script><b>"x',
    "<!--<script>",
    "<img src=x onerror=alert(1)>",
    "a\u2028b\u2029c",
    "&amp;\\u003c'`${1}`",
    "__proto__",
]
STEP = "Number(e.dataset.step)"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    instance = Browser(tmp_path_factory.mktemp("chromium"))
    yield instance
    instance.close()


@pytest.fixture
def page(command, browser):
    """Runs a command, opens its page and gives its JSON. The page must stay silent and offline."""
    address = Path("page.html").resolve().as_uri()

    def open_page(*arguments, status=0, ending="", **window):
        done = command(*arguments, "--json", "--html", "page.html", status=status)
        browser.open(address + ending, **window)
        return json.loads(done.stdout)

    yield open_page
    assert browser.problems == []
    assert browser.requests == [address]


def residual():
    """A Conv whose result has two readers, so that the Tanh after it stays alone."""
    weight = np.random.default_rng(0).normal(size=(16, 16, 3, 3)).astype("float32") / 12
    nodes = [
        make_node("Conv", ["x", "w"], ["a"], "stem", pads=[1] * 4),
        make_node("Tanh", ["a"], ["b"], "squash"),
        make_node("Conv", ["b", "w"], ["c"], "body", pads=[1] * 4),
        make_node("Add", ["c", "a"], ["d"], "join"),
        make_node("Relu", ["d"], ["e"], "clip"),
        make_node("MaxPool", ["e"], ["y"], "pool", kernel_shape=[2, 2], strides=[2, 2]),
    ]
    return build(nodes, [value("x", [1, 16, 16, 16])], [value("y")], {"w": weight})


def tangle(count, reach, seed=0):
    """Sums, each of two of the `reach` values before it. Those that nothing reads are outputs."""
    generator = random.Random(seed)
    names, nodes = ["x"], []
    for index in range(count):
        operands = generator.choices(names[-reach:], k=2)
        nodes.append(make_node("Add", operands, [f"v{index}"], f"sum{index}"))
        names.append(f"v{index}")
    read = {name for node in nodes for name in node.input}
    return build(nodes, [value("x", [4])], [value(name) for name in names if name not in read])


def step_of(report, node):
    (index,) = [index for index, step in enumerate(report["steps"]) if node in step["nodes"]]
    return index


def listed(browser):
    return browser.each("#steps tr[data-step]", STEP)


def selected(browser):
    """The step that the table, the graph, the details and the memory chart agree on."""
    marks = ["#steps tr.selected", "#stage .selected", "#memory .selected .band"]
    (step,) = browser.each(marks[0], STEP)
    assert [browser.each(mark, STEP) for mark in marks] == [[step]] * 3
    assert browser.each("#details h2") == [f"Step {step}"]
    return step


def overlap(a, b):
    return all(
        a[low] < b[high] and b[low] < a[high] for low, high in [("x", "right"), ("y", "bottom")]
    )


@pytest.mark.parametrize("name", ["explain", "bench", "verify"])
def test_each_command_draws_the_steps_and_their_times(page, browser, name):
    report = page(name, residual(), height=1200)
    assert browser.evaluate("document.title") == "model.onnx · Lamina"
    assert listed(browser) == list(range(len(report["steps"])))
    assert all(text.endswith("s") for text in browser.each("#steps td.time"))
    fused = f"#stage [data-step='{step_of(report, 'body')}']"
    assert browser.each(f"{fused} .node b") == ["Conv", "Add", "Relu"]
    assert browser.each(f"{fused} .node .name") == ["body", "join", "clip"]
    assert browser.each("#stage .pill .name") == ["x", "y"]
    assert step_of(report, "body") in browser.each("#roofline .marks .dot", STEP)
    remedy = [] if name == "verify" else ["lamina verify MODEL --html FILE"]
    assert browser.each("#errors .notice code") == remedy


def test_the_slowest_step_is_the_hottest(page, browser):
    times = [step["ms"] for step in page("bench", residual())["steps"]]
    heats = dict(
        browser.each("#stage [data-step]", f"[{STEP}, +e.style.getPropertyValue('--heat')]")
    )
    assert [heats[index] for index in np.argsort(times)] == sorted(heats.values())
    assert max(heats.values()) == 1


def test_copies_and_lone_nodes_stand_out_with_their_reasons(page, browser):
    report = page("explain", residual())
    copies = [step["reason"] for step in report["steps"] if not step["nodes"]]
    assert copies
    assert browser.each("#stage .added .why") == copies
    (alone,) = report["not_fused"]
    assert browser.each("#stage .box.unfused", STEP) == [step_of(report, "squash")]
    assert browser.each("#stage .unfused .why") == [alone["reason"]]
    browser.click("#kinds .unfused")
    assert listed(browser) == [step_of(report, "squash")]


def test_a_reference_step_stands_out(page, browser):
    page("explain", tiny_models.needs_fallback())
    assert browser.each("#stage .box.reference .badge") == ["fallback"]


def test_the_table_sorts(page, browser):
    steps = page("bench", residual())["steps"]
    for column, key, descending in [
        ("time", "ms", True),
        ("time", "ms", False),
        ("kernel", "kernel", False),
    ]:
        browser.click(f"th.{column}")
        order = sorted(range(len(steps)), key=lambda index: steps[index][key], reverse=descending)
        assert listed(browser) == order


def test_a_search_filters_the_table_and_the_graph(page, browser):
    report = page("explain", residual())
    browser.press("/")
    browser.type("RELU join")
    wanted = step_of(report, "join")
    assert listed(browser) == browser.each("#stage [data-step]:not(.faded)", STEP) == [wanted]
    browser.press("Enter")
    assert selected(browser) == wanted
    browser.type(" absent")
    assert listed(browser) == []
    browser.press("Escape")
    assert len(listed(browser)) == len(report["steps"])
    assert browser.each("#details h2") == ["Overview"]


def test_a_step_selected_anywhere_is_selected_everywhere(page, browser):
    report = page("verify", residual(), height=1400)
    stem, squash, body = (step_of(report, node) for node in ["stem", "squash", "body"])
    for place, step in [
        ("#steps", stem),
        ("#stage", body),
        ("#roofline .marks", squash),
        ("#errors .marks", stem),
    ]:
        browser.click(f"{place} [data-step='{step}']")
        assert selected(browser) == step
        assert (
            browser.each("#roofline .selected .ring, #errors .selected .ring", STEP) == [step] * 2
        )
    browser.press("ArrowDown")
    assert selected(browser) == stem + 1
    browser.click("#details section:nth-last-child(2) .link")
    assert selected(browser) == stem
    (chart,) = browser.boxes("#memory .content")
    corner = chart["right"] - 20, chart["bottom"] - 50
    browser.drag(corner, corner)
    assert selected(browser) == len(report["steps"]) - 1


def test_an_address_names_a_step(page, browser):
    page("explain", residual(), ending="#step=2")
    assert selected(browser) == 2


def test_the_graph_pans_and_zooms(page, browser):
    page("explain", tiny_models.convolutions(layers=30), "--shape", "1x4x8x8")
    box = "#stage [data-step='3']"
    (before,), (x, y) = browser.boxes(box), browser.centre(box)
    browser.drag((x, y), (x, y - 50))
    assert browser.centre(box) == pytest.approx((x, y - 50), abs=1)
    assert browser.each("#stage .selected") == []
    browser.wheel((x, y - 50), -100, control=True)
    assert browser.boxes(box)[0]["width"] > 1.2 * before["width"]
    assert browser.centre(box) == pytest.approx((x, y - 50), abs=2)


def test_the_arena_shows_each_buffer_once(page, browser):
    """A view, and a part that is computed inside a Concat, have no buffer of their own."""
    nodes = [
        make_node("Conv", ["x", "w"], ["a"], "left"),
        make_node("Conv", ["x", "v"], ["b"], "right"),
        make_node("Concat", ["a", "b"], ["c"], "both", axis=1),
        make_node("Transpose", ["c"], ["d"], "turn", perm=[0, 2, 3, 1]),
        make_node("ReduceMax", ["d"], ["y"], "most"),
    ]
    weights = {name: np.full((16, 16, 1, 1), ord(name), "float32") for name in "wv"}
    report = page("explain", build(nodes, [value("x", [1, 16, 8, 8])], [value("y")], weights))
    kernels = [step["kernel"] for step in report["steps"]]
    assert {"concat_in_place", "view"} <= set(kernels)
    blocks = browser.boxes("#memory .marks .block")
    assert len(blocks) == 1 + kernels.count("copy")
    assert not any(overlap(a, b) for a, b in combinations(blocks, 2))
    browser.hover("#memory .marks .block:last-of-type")
    life = f"steps {step_of(report, 'left')} to {step_of(report, 'most')}"
    assert browser.each("#tooltip div")[-1] == f"a: 8.19 kB, {life}"


def test_the_first_failure_and_the_first_nan_are_marked(page, browser):
    nodes = [
        make_node("Softmax", ["x"], ["a"], "rounded"),
        make_node("Sub", ["a", "one"], ["b"], "negative"),
        make_node("Log", ["b"], ["y"], "undefined"),
    ]
    model = build(nodes, [value("x", [8, 100])], [value("y")], {"one": np.ones(1, "float32")})
    report = page("verify", model, "--no-fuse", "--tolerance", "1e-12", status=1)
    failure, nan = step_of(report, "rounded"), step_of(report, "undefined")
    assert browser.each("#errors .flag") == [f"first failure: {failure}", f"first NaN or ∞: {nan}"]
    assert browser.each("#figures .bad") == ["Failed"]
    assert selected(browser) == failure
    dot = browser.centre(f"#errors .own.failed[data-step='{failure}']")
    assert dot[1] < browser.centre("#errors path.tolerance")[1]


def test_verify_keeps_its_own_steps_when_the_timed_runs_take_others(page, browser):
    """Each run tosses the coins anew, and each coin picks one of two kernels."""

    def branch(op, source, name):
        return make_graph([make_node(op, [source], [name])], name, [], [value(name, [8])])

    nodes = []
    for coin in range(24):
        source = f"v{coin}"
        branches = {
            "then_branch": branch("Softmax", source, f"heads{coin}"),
            "else_branch": branch("Tanh", source, f"tails{coin}"),
        }
        nodes += [
            make_node("RandomNormal", [], [f"toss{coin}"], shape=[1]),
            make_node("Less", [f"toss{coin}", "zero"], [f"side{coin}"]),
            make_node("If", [f"side{coin}"], [f"v{coin + 1}"], **branches),
        ]
    model = build(nodes, [value("v0", [8])], [value("v24")], {"zero": np.zeros(1, "float32")})
    steps = page("verify", model, "--seed", "1")["steps"]
    assert browser.each("#steps td.kernel .line:first-child") == [
        steps[index]["kernel"] for index in listed(browser)
    ]
    assert browser.each("#steps .hint")[0].startswith("The timed runs took other steps")


def test_dragging_over_a_chart_narrows_both(page, browser):
    count = len(page("verify", tiny_models.convolutions(layers=30), "--shape", "1x4x8x8")["steps"])
    dots = "#errors .marks .own"
    browser.drag(*(browser.centre(f"{dots}[data-step='{step}']") for step in (10, 14)))
    assert browser.each(dots, STEP) == [10, 11, 12, 13, 14]
    assert len(browser.each("#memory .marks .block")) == 6
    browser.click("#memory header button:not(.enlarge)")
    assert len(browser.each(dots)) == count


def test_hostile_names_stay_text(page, browser):
    tensors = [f"{name} " for name in HOSTILE] + ["</title></style>"]
    nodes = [
        make_node("Sin", [tensors[i]], [tensors[i + 1]], name) for i, name in enumerate(HOSTILE)
    ]
    title = '<b>"x<!--<script>\u2028&lt;.onnx'
    Path(title).write_bytes(build(nodes, [value(tensors[0], [4])], [value(tensors[-1])]))
    page("verify", title, "--no-fuse", height=1200)
    assert browser.each("h1") == [title]
    assert browser.evaluate("document.title") == f"{title} · Lamina"
    assert browser.each("#steps td.nodes .name") == browser.each("#stage .node .name") == HOSTILE
    assert browser.each("#stage .pill .name") == [tensors[0], tensors[-1]]
    for step, name in enumerate(HOSTILE):
        browser.click(f"#steps [data-step='{step}']")
        assert browser.each("#details .entry .full-name") == [name, *tensors[step : step + 2]]
        browser.hover(f"#errors .marks [data-step='{step}']")
        assert browser.each("#tooltip .muted") == [name]
    assert browser.each("img") == []


def test_a_hostile_name_stays_text_in_a_reason(page, browser):
    nodes = [make_node("Softmax", ["x"], ["a"], HOSTILE[0]), make_node("Tanh", ["a"], ["y"])]
    report = page("explain", build(nodes, [value("x", [4])], [value("y"), value("a")]))
    reason = report["not_fused"][0]["reason"]
    assert HOSTILE[0] in reason
    assert browser.each("#stage .why") == [reason]
    assert browser.each("#details .remark", "e.lastChild.textContent") == [reason]


def test_the_policy_stops_what_is_not_the_pages_own(page, browser):
    page("explain", residual())
    refused = browser.evaluate("""(async () => {
        const directives = [];
        addEventListener("securitypolicyviolation", (e) => directives.push(e.effectiveDirective));
        await fetch("data:,").catch(() => {});
        try { document.body.innerHTML = "<b>"; } catch {}
        while (directives.length < 2) await new Promise(requestAnimationFrame);
        return directives.sort();
    })()""")
    assert refused == ["connect-src", "require-trusted-types-for"]
    browser.open(browser.requests[0])


def test_a_run_without_steps(page, browser):
    assert page("verify", tiny_models.identity([0]))["steps"] == []
    assert len(browser.each(".panel .notice:not([hidden])")) == 5
    for key in ["ArrowDown", "/", "Enter", "Escape"]:
        browser.press(key)


def test_edges_pass_through_a_step_between_plans(page, browser):
    nodes = [
        make_node("Relu", ["x"], ["a"], "before"),
        make_node("NonZero", ["a"], ["b"], "between"),
        make_node("Neg", ["b"], ["y"], "after"),
    ]
    page("explain", build(nodes, [value("x", [64])], [value("y", None, "int64")]), ending="#step=1")
    assert browser.each("#details .neighbour") == ["from0Relu", "to2Neg"]
    assert browser.each("#stage .pill .name") == ["x", "y"]


def test_edges_join_the_plans_of_a_loop(page, browser):
    body = make_graph(
        [
            make_node("Softmax", ["carried"], ["next"], "inside"),
            make_node("Identity", ["go"], ["again"]),
        ],
        "body",
        [value("trip", [], "int64"), value("go", [], "bool"), value("carried", [4])],
        [value("again", [], "bool"), value("next", [4])],
    )
    nodes = [
        make_node("Sin", ["x"], ["a"], "before"),
        make_node("Loop", ["trips", "", "a"], ["b"], "loop", body=body),
        make_node("Add", ["a", "b"], ["y"], "after"),
    ]
    report = page("bench", build(nodes, [value("x", [4])], [value("y")], {"trips": np.array(3)}))
    assert len({step["plan"] for step in report["steps"]}) > 1
    browser.click(f"#steps [data-step='{step_of(report, 'after')}']")
    assert str(step_of(report, "before")) in browser.each("#details .link .index")


@pytest.mark.parametrize("seed", range(3))
def test_boxes_keep_apart_and_below_what_they_read(page, browser, seed):
    steps = page("explain", tangle(60, 4 + 8 * seed, seed), "--no-fuse")["steps"]
    browser.click("#zoom-fit")
    shapes = "#stage :is(.box, rect)"
    assert not any(overlap(a, b) for a, b in combinations(browser.boxes(shapes), 2))
    boxes = dict(
        zip(
            browser.each("#stage [data-step]", STEP),
            browser.boxes("#stage [data-step]"),
            strict=True,
        )
    )
    writers = {step["outputs"][0]["name"]: index for index, step in enumerate(steps)}
    for index, step in enumerate(steps):
        for name in {tensor["name"] for tensor in step["inputs"]} - {"x"}:
            assert boxes[writers[name]]["bottom"] < boxes[index]["top"]


@pytest.mark.parametrize("reach", [2, 2000], ids=["deep", "wide"])
def test_two_thousand_nodes(page, browser, reach):
    report = page("explain", tangle(2000, reach), "--no-fuse")
    assert len(report["steps"]) == 2000
    assert len(browser.each("#stage [data-step], #steps tr")) < 200
    browser.press("/")
    browser.type("sum1999")
    browser.press("Enter")
    assert selected(browser) == 1999
    browser.press("Escape")
    browser.click("th.index")
    assert listed(browser)[:2] == [1999, 1998]
    browser.click("#zoom-fit")
    assert len(browser.each("#stage [data-step]")) == 2000


def test_a_page_without_times(page, browser):
    """`report_page` also takes explain's report in place of a profile."""
    report = page("explain", residual())
    path = Path("page.html")
    start, opening, rest = path.read_text("utf-8").partition('type="application/json">')
    data = json.dumps({"title": "untimed", "profile": report})
    path.write_text(start + opening + data + rest[rest.index("</script>") :], "utf-8")
    browser.open(browser.requests[0])
    assert browser.each("#steps th") == ["#", "Nodes", "Kernel", "Work", "Traffic"]
    assert browser.each("#roofline .notice code") == ["lamina bench MODEL --html FILE"]
    browser.press("ArrowDown")
    assert selected(browser) == 0
    assert "NaN" not in browser.evaluate("document.body.innerText")


def test_dark_and_narrow(page, browser):
    page("explain", residual(), scheme="dark", width=390)
    (background,) = browser.each("body", r"getComputedStyle(e).backgroundColor.match(/\d+/g)")
    assert max(map(int, background)) < 40
    assert browser.each("html", "e.scrollWidth <= e.clientWidth") == [True]


@pytest.mark.parametrize("name", ["explain", "bench", "verify"])
def test_a_bad_path_is_refused(command, name):
    model = residual()
    assert 'there is no folder "absent"' in command.error(name, model, "--html", "absent/page.html")
    assert "would replace the model" in command.error(name, model, "--html", "./model.onnx")
    assert "needs a file's name" in command.error(name, model, "--html", "")
    assert Path("model.onnx").read_bytes() == model


def test_a_page_that_cannot_be_finished_leaves_the_old_one(command):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10000, 10000))

    Path("page.html").write_text("old")
    message = command.error("explain", residual(), "--html", "page.html", preexec_fn=limit_files)
    assert 'cannot write "page.html"' in message
    assert Path("page.html").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "page.html"]
