#!/usr/bin/env bash
# Cross-builds a wheel for Windows, installs it under Wine, and runs quick tests there.
# Arguments go to pytest, in place of the usual tests. All that it sets up is in build/windows.
set -euo pipefail
cd "$(dirname "$0")/.."
source=$PWD host=${PYTHON:-python3} work=$PWD/build/windows
version=$("$host" -c 'import sysconfig; print(sysconfig.get_python_version())')

if ! command -v wine >/dev/null || ! command -v micromamba >/dev/null; then
  echo "This needs Debian's wine and wine64, and micromamba, which fetches Windows' Python." >&2
  exit 2
fi

export WINEPREFIX=$work/wine WINEDEBUG=-all
# Python's own C and C++ libraries, which are Microsoft's, in place of Wine's. No Mono or Gecko.
export WINEDLLOVERRIDES='ucrtbase,msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait,vcruntime140,vcruntime140_1=n,b;mscoree,mshtml='
export KMP_AFFINITY=disabled # Wine does not describe its processors as torch's OpenMP expects.
# Under Wine, Python takes pipes as its standard streams, but not files.
python() { true | wine "$work/python/python.exe" "$@" 2>&1 | cat; }
install() { python -m pip install --quiet --no-compile --no-warn-script-location "$@"; }
trap 'wineserver --wait' EXIT

if [ ! -e "$work/ready" ]; then
  rm -rf "$work" && mkdir -p "$work"
  micromamba create --yes --quiet --prefix "$work/python" --platform win-64 -c conda-forge "python=$version"
  wine winecfg -v win10
  python -m ensurepip
  install torch==2.13.0 expecttest hypothesis pytest
  touch "$work/ready"
fi

# Zig's Windows program does not run under Wine 8, so its Linux one is given the same commands.
[ -d "$work/host" ] || "$host" -m venv "$work/host"
"$work/host/bin/python" -m pip install --quiet build ninja pybind11 'setuptools>=77' \
  "$(grep -o 'ziglang==[0-9.]*' pyproject.toml)"
rm -rf "$work/dist" build/lib.win-amd64-*
CXXFLAGS="-isystem $work/python/include" LDFLAGS="-L$work/python/libs" HMLGSN_CUDA=0 \
  _PYTHON_HOST_PLATFORM=win-amd64 SETUPTOOLS_EXT_SUFFIX=".cp${version/./}-win_amd64.pyd" \
  "$work/host/bin/python" -m build --wheel --no-isolation --outdir "$work/dist" >"$work/build.log" 2>&1 ||
  { tail -n 50 "$work/build.log" && exit 1; }

# Wine 8 lacks this one function, which packages written in Rust import.
cat >"$work/random.c" <<'C'
unsigned char SystemFunction036(void* data, unsigned long size);
__declspec(dllexport) int ProcessPrng(void* data, unsigned long long size) {
  return SystemFunction036(data, size);
}
C
"$work/host/bin/python" -m ziglang cc -target x86_64-windows-gnu -O2 -s -shared "$work/random.c" \
  -ladvapi32 -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"

# From a folder where the installed package is the only one to be found, by pip too.
rm -rf "$work/run" && mkdir "$work/run" && cd "$work/run"
rm -rf "$work"/python/Lib/site-packages/hmlgsn_fast* # under Wine, pip finds no file to uninstall
install "$work"/dist/*.whl
cp -r "$source"/{tests,examples,pyproject.toml,NOTICE,LICENSES} .
if [ $# -eq 0 ]; then
  # Export needs onnx, and a worker needs fork.
  # The Hub's cache needs symbolic links, which Wine 8 only pretends to make.
  set -- -k 'not (export or in_onnx or in_a_worker or a_name_loads or a_revision or loads_offline)' \
    tests/ops/test_{conv_max_values,conv1d,gru,halves,cpu_threads}.py tests/inference/test_{folded,int16}.py \
    tests/nn/test_{enable,freeze,freeze_models}.py tests/storage tests/text/test_vector_cache.py \
    tests/cli/test_{main,score,encode_and_search,train}.py
fi
python -m pytest -m 'not slow' "$@"
