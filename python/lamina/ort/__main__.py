"""usage: python -m lamina.ort SCRIPT [ARGUMENT...]
       python -m lamina.ort -m MODULE [ARGUMENT...]
       python -m lamina.ort -c CODE [ARGUMENT...]

Runs a Python program in which, and in whose child processes, `import onnxruntime` gives Lamina."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NoReturn


def refuse(message: object) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


def interpreter_flags() -> list[str]:
    """What stood before `-m lamina.ort`, which may also be written `-umlamina.ort`."""
    *flags, last = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if not last.startswith("-"):
        last = flags.pop() + last
    joined = last.partition("m")[0]
    return flags if joined == "-" else [*flags, joined]


def check_shadow_wins(target: str) -> None:
    """Otherwise the program would run on ONNX Runtime, and nothing would say so."""
    if sys.flags.ignore_environment:
        refuse("lamina.ort works through PYTHONPATH, which -E and -I make Python ignore")
    script = Path(target).resolve()
    folder = Path.cwd() if target in ("-m", "-c") else script if script.is_dir() else script.parent
    rival = PathFinder.find_spec("onnxruntime", [str(folder)])
    if rival and rival.origin and not getattr(sys.flags, "safe_path", False):
        refuse(f"{rival.origin} would be imported instead of lamina.ort; move it away")


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in (["-h"], ["--help"]):
        print(__doc__)
        return
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-m", "-c")):
        refuse(__doc__)
    check_shadow_wins(arguments[0])

    # An alias in sys.modules would leave spawned workers on the real package.
    paths = [str(Path(__file__).absolute().with_name("shadow")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    os.execv(sys.executable, [sys.executable, *interpreter_flags(), *arguments])


if __name__ == "__main__":
    main()
