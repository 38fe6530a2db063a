"""Listing the devices, in a process of its own.

That starts every driver. Mesa's EGL then puts its LLVM among the process's global symbols, where it
makes a later import of Triton crash, and torchvision imports Triton.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from . import _native
from ._errors import DeviceError

# A driver may print too, so the result has the last line.
_PROGRAM = """
import json, sys
sys.path[:] = sys.argv[1:]
from lamina import _native
print("\\n" + json.dumps(_native.devices()))
"""


def devices() -> list[dict[str, Any]]:
    """Each device's `backend` and `name`, whether it is `available`, and if not, the `reason`.

    `index` is for a session's `device`, and `software` marks a GPU that the processor emulates.
    """
    # A program that embeds Python has no interpreter to start.
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.startswith("python"):
        return _native.devices()
    command = [sys.executable, "-I", "-c", _PROGRAM, *map(str, sys.path)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    if done.returncode != 0:
        raise DeviceError(f"listing the devices ended with the status {done.returncode}")
    return list(json.loads(done.stdout.splitlines()[-1]))
