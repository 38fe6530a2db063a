import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from python import tiny_models


class Command:
    """The installed command. A model given as bytes is first saved in the working folder."""

    def __init__(self):
        self.program = shutil.which("lamina")
        assert self.program, "the lamina command is not on PATH"

    def __call__(self, *arguments, status=0, **options):
        words = [self._save(word) if isinstance(word, bytes) else str(word) for word in arguments]
        options.setdefault("stdout", subprocess.PIPE)
        done = subprocess.run(
            [self.program, *words], stderr=subprocess.PIPE, encoding="utf-8", timeout=120, **options
        )
        assert done.returncode == status, done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def error(self, *arguments, status=2, **options):
        """The message of a command that must fail, and print no result."""
        done = self(*arguments, status=status, **options)
        assert not done.stdout
        assert "lamina: error: " in done.stderr
        return done.stderr

    def seen(self, file, *flags, shape=(1, 3, "height", "width"), dtype="float32"):
        """What a model with this input gets from the file."""
        self("run", tiny_models.identity(shape, dtype), "-i", file, "-o", "seen.npy", *flags)
        return np.load("seen.npy")

    @staticmethod
    def _save(model):
        Path("model.onnx").write_bytes(model)
        return "model.onnx"


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Also makes an empty folder the working one."""
    instance = Command()
    monkeypatch.chdir(tmp_path)
    return instance
