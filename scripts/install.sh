#!/bin/bash
# Makes .venv, with the build of torch that suits this machine: scripts/install.sh EXTRAS
#
#     TORCH=cpu       no CUDA, which saves gigabytes
#     TORCH=cu126     for a CUDA 12 driver, or later; any other of PyTorch's own builds works too
#     TORCH=cu130     for a CUDA 13 driver: the build on PyPI
#     TORCH=system    the torch that $PYTHON has already, as from a cluster's module
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
pip=(.venv/bin/python -m pip install --quiet)

fail() {
  echo "error: $*" >&2
  exit 2
}

suitable_torch() {
  local cuda
  cuda=$(nvidia-smi 2>/dev/null | grep -oP 'CUDA Version *: *\K\d+') || cuda=0
  if ((cuda >= 13)); then
    echo cu130
  elif ((cuda)) || [[ $(timeout 10 sinfo --noheader --format=%G 2>/dev/null) == *gpu* ]]; then
    echo cu126 # a login node cannot see the compute nodes' driver, and this suits either
  else
    echo cpu
  fi
}

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
  fail "$python is not Python 3.11 or later; name one that is, as in: make PYTHON=python3.12"
torch=${TORCH:-$(cat .venv/torch-build 2>/dev/null || suitable_torch)}
echo "installing into .venv, with TORCH=$torch"

# Every build has the same number, so pip would keep one of another kind.
if [[ -x .venv/bin/python && $(cat .venv/torch-build 2>/dev/null) != "$torch" ]]; then
  .venv/bin/python -m pip uninstall --quiet --quiet --yes torch
fi

if [[ $torch == system ]]; then
  version=$("$python" -c 'import importlib.metadata as m; print(m.version("torch"))' 2>/dev/null) ||
    fail "$python has no torch; load its module first, or leave TORCH out"
  printf '%s\n' 2.11 "$version" | sort --check=quiet --version-sort ||
    fail "the torch of $python is $version, and 2.11 is needed; load another, or leave TORCH out"
  "$python" -m venv --system-site-packages .venv
  # That torch decides its own Triton.
  (grep -vE '^(torch|triton)==' constraints.txt && echo "torch==$version") >.venv/constraints.txt
else
  "$python" -m venv .venv
  cp constraints.txt .venv/constraints.txt
  pinned=$(grep '^torch==' constraints.txt)
  if [[ $torch != cu130 ]] && ! "${pip[@]}" --no-deps --retries 1 --timeout 20 "$pinned" \
    --index-url "https://download.pytorch.org/whl/$torch"; then
    [[ $torch == cpu ]] || fail "PyTorch's index did not give $pinned for $torch; see docs/install.md"
    echo "PyTorch's index is out of reach, so torch comes from PyPI, with 3 GB of CUDA" >&2
  fi
fi
echo "$torch" >.venv/torch-build
"${pip[@]}" --constraint .venv/constraints.txt --editable ".[$1]"
