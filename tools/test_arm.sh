#!/usr/bin/env bash
# Cross-builds the CPU modules for 64-bit Arm, and runs kernel and text tests under qemu.
# Arguments go to pytest, in place of the usual tests. All that it sets up is in build/arm.
set -euo pipefail
cd "$(dirname "$0")/.."
host=${PYTHON:-python3} work=$PWD/build/arm
root=$work/root

if ! command -v aarch64-linux-gnu-g++ >/dev/null || ! command -v qemu-aarch64 >/dev/null; then
  echo "This needs Debian's g++-aarch64-linux-gnu and qemu-user." >&2
  exit 2
fi

if [ ! -d "$root" ]; then
  # apt with lists of its own and nothing installed, so the system is left alone.
  mkdir -p "$work"/apt/{lists,archives}/partial && touch "$work/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$work/apt"
    -o Dir::State::status="$work/apt/status" -o Dir::Cache="$work/apt" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in "$work"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root.partial"; done
  mv "$root.partial" "$root"
fi
python=$(readlink -f "$root/usr/bin/python3")
version=${python##*python}

install() {
  "$host" -m pip install --quiet --upgrade --no-compile --no-warn-conflicts --target "$work/site" "$@"
}
if [ ! -e "$work/ready" ]; then
  install --only-binary :all: \
    --python-version "$version" --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    --platform manylinux_2_27_aarch64 \
    chardet clevercsv hypothesis nltk numpy platformdirs psutil pytest safetensors tokenizers \
    jinja2 networkx sympy
  # This release's Arm wheel has no CUDA. pip would pick its dependencies for the host.
  install --no-deps --python-version "$version" --platform manylinux_2_28_aarch64 torch==2.9.1
  # It has no wheel for Arm, but only its data files are read.
  install --no-deps wordllama==0.4.0.post1
  touch "$work/ready"
fi

CXX=aarch64-linux-gnu-g++ CXXFLAGS="-isystem $root/usr/include/python$version -idirafter $root/usr/include" \
  HMLGSN_CUDA=0 _PYTHON_HOST_PLATFORM=linux-aarch64 \
  SETUPTOOLS_EXT_SUFFIX=".cpython-${version/./}-aarch64-linux-gnu.so" \
  "$host" setup.py --quiet build_ext --inplace --build-temp "$work/native"

# A script in the interpreter's place, so that tests can start another Python.
cat >"$work/python" <<SCRIPT
#!/bin/sh
PYTHONHOME="$root/usr" PYTHONPATH="$work/site" exec qemu-aarch64 -cpu neoverse-n1 -L "$root" -0 "\$0" "$python" "\$@"
SCRIPT
chmod +x "$work/python"
if [ $# -eq 0 ]; then
  # Here baseline is neon again. Emulated, long texts and torch's compiler take minutes.
  set -- -k 'not (baseline or longest or repeat_themselves or opcheck or compil)' tests/nn/test_freeze.py \
    tests/inference/test_{int16,folded}.py tests/ops/test_{cpu_threads,gru,conv_max_values,conv1d,halves}.py
fi
OMP_NUM_THREADS=1 "$work/python" -m pytest -m 'not slow' "$@"
