"""Builds exported C with a small program around it, and compares that with the backend."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wconversion", "-Wshadow"]


@dataclass
class Export:
    """`lamina export-c` under the name "net"."""

    net: object
    folder: Path
    context: dict | None = None

    def __post_init__(self):
        self.context = self.context or {}
        shapes = self.net.shapes
        self.lengths = {name: shapes[name][-1] - count for name, count in self.context.items()}
        self.scales = self.net.calibrated(self.net.frames(8, **self.lengths), context=self.context)
        (self.folder / "net.onnx").write_bytes(self.net.file())
        (self.folder / "scales.json").write_text(json.dumps(self.scales))
        command = ["lamina", "export-c", "net.onnx", "--scales", "scales.json", "--name", "net"]
        command += [f"--state={output}={name}" for output, name in self.net.state.items()]
        command += [f"--context={name}={count}" for name, count in self.context.items()]
        self.report = json.loads(self.run(*command, "-o", ".", "--json"))

    def run(self, *command, **options):
        return subprocess.run(
            command, cwd=self.folder, check=True, stdout=subprocess.PIPE, **options
        ).stdout

    def arrays(self):
        """The type and name of each array that a step takes."""
        return re.findall(r"(int\d+_t) \*(\w+)", (self.folder / "net.h").read_text())

    def write_main(self):
        """Reads frames and writes results, with a reset after a first pass of garbage."""
        arrays = self.arrays()
        sizes = {name: f"NET_{name.upper()}_SIZE" for _, name in arrays}
        lines = ["#include <stdio.h>", "#include <string.h>", '#include "net.h"']
        lines += [f"static {kind} {name}[{sizes[name]}];" for kind, name in arrays]
        lines += [f"typedef char fits[sizeof(net_state) <= {self.report['ram_bytes']} ? 1 : -1];"]
        lines += ["static net_state state;", "int main(void) {"]
        lines += ["memset(&state, 0x55, sizeof state);", "net_reset(&state);", "for (;;) {"]
        for name in sizes:
            if name.startswith("in"):
                lines.append(f"if (fread({name}, sizeof {name}, 1, stdin) != 1) return 0;")
        lines.append(f"const uint32_t clamps = net_step(&state, {', '.join(sizes)});")
        lines += [f"fwrite({n}, sizeof {n}, 1, stdout);" for n in sizes if n.startswith("out_")]
        lines += ["putchar(clamps > 0);", "}", "}", ""]
        (self.folder / "main.c").write_text("\n".join(lines))

    def compare(self, compiler=("gcc", "-O1"), launcher=()):
        """Runs quiet frames and then frames at full range. Gives which of them saturated."""
        self.write_main()
        self.run(*compiler, *STRICT, "net.c", "main.c", "-o", "net")
        frames = [
            {name: (x * reach(name)).astype(np.int16) for name, x in frame.items()}
            for reach in (lambda name: self.scales["inputs"][name] / 2, lambda name: 32767.9)
            for frame in self.net.frames(6, **self.lengths)
        ]
        fed = b"".join(x.tobytes() for frame in frames for x in frame.values())
        got = self.run(*launcher, "./net", input=fed)
        stream = self.net.in_integers(self.scales, raw=True, context=self.context).stream()
        want = [b"".join(y.tobytes() for y in stream.run(frame).values()) for frame in frames]
        size = len(want[0]) + 1
        assert [got[start : start + size - 1] for start in range(0, len(got), size)] == want
        return [bool(flag) for flag in got[size - 1 :: size]]
