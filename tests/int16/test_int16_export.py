"""Exported C gives the backend's bits."""

import os
import re

import pytest

from int16.exported import STRICT, Export
from int16.nets import Net, conv_lstm, keyword_spotter
from int16.operator_nets import NETS
from int16.random_nets import random_net

pytestmark = pytest.mark.filterwarnings("ignore:.*saturated")

CHECKED = ("gcc", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


@pytest.mark.parametrize(("make", "context"), [(conv_lstm, {"audio": 4}), (keyword_spotter, {})])
def test_a_network_gives_the_same_bits_and_needs_nothing(tmp_path, make, context):
    export = Export(make(), tmp_path, context)
    assert not any(export.compare(CHECKED)[:6])
    export.run("gcc", *STRICT, "-O2", "-ffreestanding", "-mgeneral-regs-only", "-c", "net.c")
    assert export.run("nm", "--undefined-only", "net.o") == b""
    sections = dict(re.findall(r"^(\S+) +(\d+)", export.run("size", "-A", "net.o").decode(), re.M))
    assert int(sections[".data"]) == int(sections[".bss"]) == 0
    assert int(sections[".rodata"]) == pytest.approx(export.report["flash_bytes"], rel=0.05)


@pytest.mark.parametrize("name", NETS)
def test_each_operator_gives_the_same_bits(tmp_path, name):
    Export(NETS[name](), tmp_path).compare(("gcc", "-O0"))


@pytest.mark.parametrize("seed", range(int(os.environ.get("LAMINA_TEST_GRAPHS", "150")) // 15))
def test_a_random_graph_gives_the_same_bits(tmp_path, seed):
    Export(random_net(seed), tmp_path).compare(CHECKED)


def test_a_step_says_that_it_saturated(tmp_path):
    net = Net()
    export = Export(net.output(net.op("Pow", net.input(1, 64), 5.0)), tmp_path)
    assert export.compare() == [False] * 6 + [True] * 6


def test_the_header_has_the_scales_and_only_the_letters_of_names(tmp_path):
    net = Net()
    names = ["a */ #error\n", "a  \\ error", "音", "int"]
    export = Export(net.output(net.op("Sum", *(net.input(3, name=n) for n in names))), tmp_path)
    export.compare()
    inputs = [name for _, name in export.arrays()][:4]
    assert inputs == ["in_a_error", "in_a_error_2", "in", "in_int"]
    header = (tmp_path / "net.h").read_text()
    assert f"#define NET_IN_INT_SCALE {export.scales['inputs']['int']}\n" in header
