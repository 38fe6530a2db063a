"""Exported C on 32-bit Arm."""

import re

import pytest

from int16.exported import STRICT, Export
from int16.nets import conv_lstm, keyword_spotter

pytestmark = pytest.mark.filterwarnings("ignore:.*saturated")

BARE_MAIN = """
#include "net.h"
static net_state state;
{arrays}
void _start(void) {{
  net_reset(&state);
  for (;;) net_step(&state, {names});
}}
"""


@pytest.fixture(params=[(conv_lstm, {"audio": 4}), (keyword_spotter, {})], ids=["lstm", "spotter"])
def export(request, tmp_path):
    make, context = request.param
    return Export(make(), tmp_path, context)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_it_gives_the_same_bits_under_qemu(export, level):
    export.compare(("arm-linux-gnueabi-gcc", level, "-static"), ["qemu-arm"])


def test_clang_gives_the_same_bits(export):
    export.compare(("clang-19", "-O2"))


@pytest.mark.parametrize("level", ["-O2", "-Os"])
def test_it_links_for_a_bare_cortex_m4_with_no_floating_point(export, level):
    arrays = export.arrays()
    declarations = [f"static {kind} {name}[NET_{name.upper()}_SIZE];" for kind, name in arrays]
    names = ", ".join(name for _, name in arrays)
    (export.folder / "main.c").write_text(
        BARE_MAIN.format(arrays="\n".join(declarations), names=names)
    )
    target = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=soft", "-ffreestanding", "-nostdlib"]
    export.run(
        "arm-none-eabi-gcc", *target, *STRICT, level, "net.c", "main.c", "-lgcc", "-o", "net"
    )
    symbols = export.run("arm-none-eabi-nm", "net").decode()
    assert "net_step" in symbols
    # Without a floating-point unit, any use of a float would be a call. These two shift 64 bits.
    assert set(re.findall(r"__aeabi_\w+", symbols)) <= {"__aeabi_lasr", "__aeabi_llsr"}
