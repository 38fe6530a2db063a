"""These tests run on the emulator, unless `LAMINA_TEST_CUDA` is "hardware" or names another one."""

import ctypes
import os
from pathlib import Path

import pytest

BUILT = Path(__file__).parents[2] / "build/release/tests/cuda_emulator/libcuda.so.1"


@pytest.fixture(autouse=True, scope="session")
def _emulator():
    library = os.environ.get("LAMINA_TEST_CUDA") or str(BUILT)
    if library != "hardware":
        # From now on, whoever asks for the library by its name gets this one, children too.
        ctypes.CDLL(library)
        folders = [str(Path(library).parent), os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        os.environ["LAMINA_NVRTC"] = library
