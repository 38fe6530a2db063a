"""The installed library, used from outside the checkout. It comes from build/release."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "examples/upscale/upscale.onnx"


def run(*words, **options):
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it was installed."""
    first = tmp_path_factory.mktemp("installed") / "first"
    run("cmake", "--install", ROOT / "build/release", "--component", "library", "--prefix", first)
    return first.rename(first.with_name("moved"))


@pytest.fixture(scope="module")
def library(prefix):
    (path,) = prefix.rglob("liblamina.so")
    return path


@pytest.mark.parametrize(
    ("example", "program", "words"),
    [("cpp", "enlarge_frames", "frame 3: 320x240"), ("c", "enlarge", "320x240, brightness 0.5")],
)
def test_an_example_builds_with_cmake(prefix, tmp_path, example, program, words):
    source = shutil.copytree(ROOT / "examples" / example, tmp_path / "source")
    run("cmake", "-S", source, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert words in run(tmp_path / program, MODEL)


def test_c99_builds_with_pkg_config(library, tmp_path):
    found = {"PKG_CONFIG_PATH": library.parent / "pkgconfig", "LD_LIBRARY_PATH": library.parent}
    flags = run("pkg-config", "--cflags", "--libs", "lamina", env=os.environ | found).split()
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    run("cc", *strict, ROOT / "examples/c/enlarge.c", *flags, "-o", tmp_path / "enlarge")
    assert "320x240" in run(tmp_path / "enlarge", MODEL, env=os.environ | found)


def test_errors_and_the_vulkan_module_reach_a_program(prefix, library, tmp_path):
    source = """
        #include <lamina/lamina.h>
        int main(int, char** arguments) {
          lamina::Options options;
          options.backend = "vulkan";
          options.fallback = false;
          const lamina::Session session(arguments[1], options);
          session.prepare({{session.inputs()[0].name, {1, 3, 8, 8}}});
          try { session.run({}); } catch (const lamina::InvalidInput&) { return 0; }
          return 1;
        }"""
    flags = [
        "-std=c++17",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fvisibility=hidden",
        f"-I{prefix}/include",
    ]
    linking = ["-x", "none", library, f"-Wl,-rpath,{library.parent}"]
    run("c++", *flags, "-x", "c++", "-", *linking, "-o", tmp_path / "program", input=source)
    assert run(tmp_path / "program", MODEL) == ""


def test_exactly_the_public_symbols_are_exported(prefix, library):
    headers = "".join(path.read_text() for path in (prefix / "include/lamina").iterdir())
    public = set(re.findall(r"class LAMINA_API (\w+)", headers))
    public |= set(re.findall(r"^LAMINA_API [^(]*?(\w+)\(", headers, re.MULTILINE)) | {"Scales"}
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", "-j", library).splitlines()
    names = {re.match(r"(?:[\w ]+ for )?(?:lamina::)?(\w+)", symbol)[1] for symbol in symbols}
    assert names == public
    assert [symbol for symbol in symbols if "::Impl::" in symbol] == []


def test_even_with_every_driver_it_is_under_6_mb(library, tmp_path):
    run("strip", library, "-o", tmp_path / "stripped")
    assert (tmp_path / "stripped").stat().st_size < 6_000_000
