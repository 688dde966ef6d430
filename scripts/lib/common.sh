# shellcheck shell=bash
# Paths and installers that the scripts share. Each installer does nothing when its result is already there.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${WHYOOM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/whyoom}
BUILD=${WHYOOM_BUILD:-$ROOT/build}
TOOLS=$CACHE/tools/bin
export ROOT CACHE BUILD TOOLS

# Standard output is reserved for each script's answer.
say() { echo "== $*" >&2; }

die() {
  echo "$(basename "$0"): $*" >&2
  exit 2
}

install_debian_packages() {
  local missing=() package as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  command -v apt-get >/dev/null || die "install the equivalents of these Debian packages: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  say "installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# cached DIR KEY CMD...: runs CMD to fill DIR, unless it already did so for this KEY.
cached() {
  local dir=$1 key=$2
  shift 2
  mkdir -p "$(dirname "$dir")"
  (
    flock 9
    [[ -f $dir/.key && $(<"$dir/.key") == "$key" ]] && exit
    say "preparing $dir"
    rm -rf "$dir"
    "$@" >&2 || die "could not prepare $dir"
    echo "$key" >"$dir/.key"
  ) 9>"$dir.lock"
}

make_venv() {
  local dir=$1
  shift
  /usr/bin/python3 -m venv "$dir" && "$dir/bin/pip" install --quiet --no-cache-dir --no-compile "$@"
}

# cached_venv DIR REQUIREMENT...
cached_venv() {
  install_debian_packages python3-venv ca-certificates
  cached "$1" "${*:2}" make_venv "$@"
}

install_tools() {
  cached_venv "$CACHE/tools" clang-format==23.1.8 clang-tidy==23.1.8 ruff==0.17.8 mypy==2.5.0 pytest==9.2.0 \
    pytest-xdist==3.9.0 protobuf==7.37.1 zstandard==0.26.0
}

unpack_headers() {
  local dir=$1 include
  shift
  "$TOOLS/pip" install --quiet --no-cache-dir --no-deps --target "$dir/wheels" "$@" || return
  mkdir "$dir/include"
  for include in "$dir"/wheels/nvidia/*/include; do cp -r "$include/." "$dir/include"; done
  rm -rf "$dir/wheels"
}

# The product builds with CUDA 13's headers. The simulator's older runtimes need their own.
install_cuda_headers() {
  local wheels
  while read -ra wheels; do
    cached "$CACHE/cuda/${wheels[0]}" "${wheels[*]}" unpack_headers "$CACHE/cuda/${wheels[0]}" "${wheels[@]:1}"
  done <<'END'
13 nvidia-cuda-runtime==13.2.86 nvidia-cuda-crt==13.2.86 nvidia-cuda-cupti==13.2.86 nvidia-nvml-dev==13.2.86
12 nvidia-cuda-runtime-cu12==12.9.79 nvidia-cuda-nvcc-cu12==12.9.86
11 nvidia-cuda-runtime-cu11==11.8.89 nvidia-cuda-nvcc-cu11==11.8.89
END
}

# For the test that holds the table of driver calls to them.
install_newest_cuda_headers() {
  cached "$CACHE/cuda/newest" 13.5.76 unpack_headers "$CACHE/cuda/newest" nvidia-cuda-runtime==13.5.76
}

# has_micromamba STEP: if not, says that STEP is skipped.
has_micromamba() {
  command -v micromamba >/dev/null && return
  say "skipping $1: that needs conda-forge, and micromamba is not on the PATH"
  return 1
}

# install_build_dependencies [DEBIAN_PACKAGE...]: all but GCC 16 and CMake 4.4, which are newer than Debian's.
# shellcheck disable=SC2120
install_build_dependencies() {
  install_debian_packages "$@" libc6-dev ninja-build pkg-config python3-venv ca-certificates binutils \
    protobuf-compiler libprotobuf-dev libprotozero-dev libzstd-dev libdw-dev libunwind-dev \
    libcli11-dev libfmt-dev nlohmann-json3-dev robin-map-dev esbuild zlib1g-dev libarchive-dev libre2-dev libgtest-dev libgmock-dev
  install_tools
  install_cuda_headers
}

# configure DIR [CMAKE_OPTION...]
configure() {
  cmake -S "$ROOT" -B "$1" -G Ninja --log-level=WARNING -DWHYOOM_CUDA_HEADERS="$CACHE/cuda" "${@:2}" >/dev/null
}

has_gpu() { nvidia-smi -L 2>/dev/null | grep -q '^GPU'; }

# on_gpu SIMULATED_MEMORY CMD...: uses this machine's GPU if it has one.
on_gpu() {
  if has_gpu; then
    "${@:2}"
  else
    say "no GPU here, so one with $1 of memory is simulated"
    "$ROOT/scripts/sim" --memory "$1" -- "${@:2}"
  fi
}
