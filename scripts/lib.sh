# shellcheck shell=bash
# What the scripts share. They expect Debian 12, and root or sudo if a package is missing.
# Sourcing this file moves to the repository's root.

set -euo pipefail
cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." || exit

# Named, because pip and plain CMake would otherwise each pick another path to the same compiler,
# and rebuild what the other has built.
export CXX=${CXX:-g++}

# install_packages PACKAGE...: installs those that are missing.
install_packages() {
  local package missing=() as_root=()
  for package in "$@"; do
    if [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  if ((${#missing[@]} == 0)); then
    return
  fi
  echo "Installing ${missing[*]}" >&2
  if ((EUID != 0)); then
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

# install_build_packages [PACKAGE...]: installs what building Lamina needs, and any others named.
# shellcheck disable=SC2120
install_build_packages() {
  install_packages g++ cmake ninja-build pkg-config python3-dev python3-venv libhwy-dev \
    libprotozero-dev libfmt-dev nlohmann-json3-dev libcli11-dev libpng-dev libjpeg-dev \
    libexif-dev libsndfile1-dev libegl-dev libgles-dev opencl-c-headers libvulkan-dev \
    libvulkan-volk-dev glslang-dev glslang-tools "$@"
}

# install_software_gpus: drivers that run the GPU backends on the processor, and their checkers.
install_software_gpus() {
  install_packages libegl-mesa0 libgl1-mesa-dri mesa-vulkan-drivers vulkan-validationlayers \
    ocl-icd-libopencl1 pocl-opencl-icd oclgrind
}

# make_environment FOLDER REQUIREMENTS...: a virtual environment with what those files pin.
# It runs pip only when the files have changed.
make_environment() {
  local folder=$1
  shift
  local installed=$folder/installed-requirements.txt
  if cat -- "$@" | cmp -s - "$installed"; then
    return
  fi
  echo "Installing $* into $folder" >&2
  if [[ ! -x $folder/bin/pip ]]; then
    /usr/bin/python3 -m venv "$folder"
  fi
  "$folder/bin/python" -m pip install --quiet "${@/#/--requirement=}" >&2
  cat -- "$@" >"$installed"
}

# provide_nvrtc: NVIDIA's compiler from its package on PyPI, unless a toolkit has it.
provide_nvrtc() {
  local folders
  if [[ ! -e ${CUDA_HOME:-/usr/local/cuda}/lib64/libnvrtc.so.13 ]]; then
    make_environment build/nvrtc requirements/nvrtc.txt
    folders=("$PWD"/build/nvrtc/lib/python3*/site-packages/nvidia/cu13/lib)
    export LD_LIBRARY_PATH=${folders[0]}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  fi
}

# install_lamina FOLDER [PIP_ARGUMENT...]: builds Lamina in build/release, which all scripts share,
# and installs it into an environment that has requirements/build.txt.
install_lamina() {
  local folder=$1
  shift
  echo "Building Lamina" >&2
  "$folder/bin/python" -m pip install --quiet --no-build-isolation . -Cbuild-dir=build/release \
    "$@" >&2
}

# make_bench_environment: sets bench_environment to an environment with PyTorch and the other
# engines. It takes several gigabytes, so all checkouts share it.
make_bench_environment() {
  bench_environment=${XDG_CACHE_HOME:-$HOME/.cache}/lamina/bench-venv
  make_environment "$bench_environment" requirements/build.txt requirements/bench.txt
}

# build_for_tests: Lamina in build/venv, with its C++ tests and all that the Python tests and the
# linters need.
build_for_tests() {
  install_build_packages libgtest-dev libgmock-dev
  make_environment build/venv requirements/build.txt requirements/test.txt
  install_lamina build/venv -Ccmake.define.LAMINA_TESTS=ON -Ccmake.define.LAMINA_WERROR=ON
}

# build_checked FOLDER CMAKE_ARGUMENT...: the C++ tests, by the second compiler.
build_checked() {
  local folder=$1
  shift
  install_build_packages libgtest-dev libgmock-dev clang-19 libclang-rt-19-dev llvm-19
  echo "Building $folder" >&2
  cmake -S . -B "$folder" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-19 \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O1 -gline-tables-only" \
    -DLAMINA_CLI=OFF -DLAMINA_SHARED=OFF -DLAMINA_TESTS=ON -DLAMINA_WERROR=ON \
    -DLAMINA_AVX2_ONLY=ON "$@"
  cmake --build "$folder" --target lamina_tests -- --quiet
}

# build_sanitized: those tests and the fuzzers in build/sanitize.
build_sanitized() {
  if ! grep -qw avx2 /proc/cpuinfo; then
    echo "The sanitizer build needs a processor with AVX2." >&2
    exit 1
  fi
  build_checked build/sanitize -DLAMINA_SANITIZE=ON -DLAMINA_FUZZ=ON
  cmake --build build/sanitize --target fuzz_onnx fuzz_npy fuzz_scales -- --quiet
}

# write_fuzz_seeds: into build/fuzz, after build_for_tests.
write_fuzz_seeds() {
  PYTHONPATH=tests build/venv/bin/python -m fuzz.seeds build/fuzz
  LAMINA_TEST_SEEDS=build/fuzz/onnx LAMINA_TEST_DRAWS=10 build/release/tests/lamina_tests \
    --gtest_brief=1 --gtest_filter='All/Cases*avx2*'
}

# run_fuzzer NAME FLAG...: on the inputs in build/fuzz/NAME, which it adds to.
run_fuzzer() {
  mkdir -p build/fuzz/found
  LAMINA_FUZZ_MODEL=build/fuzz/scaled.onnx "build/sanitize/tests/fuzz/fuzz_$1" "build/fuzz/$1" \
    -artifact_prefix="build/fuzz/found/$1-" -max_len=8192 -len_control=0 -timeout=20 \
    -rss_limit_mb=4096 -malloc_limit_mb=512 -print_final_stats=1 "${@:2}"
}
