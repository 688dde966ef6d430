# shellcheck shell=bash
# A compiler for glibc 2.17, and every library of the wheel as an archive that was built for it.

TOOLCHAIN=$CACHE/wheel/toolchain
STATIC=$CACHE/wheel/static
TRIPLET=$(uname -m)-conda-linux-gnu
export CC=$TOOLCHAIN/bin/$TRIPLET-gcc CXX=$TOOLCHAIN/bin/$TRIPLET-g++

FROM_CONDA=(libunwind elfutils zstd-static zlib liblzma-static bzip2 lz4-c-static)
# conda-forge's protobuf and RE2 need a newer libstdc++. Debian 12's archives use nothing that glibc 2.17 lacks.
FROM_DEBIAN=(libprotobuf-dev libre2-dev libprotozero-dev libcli11-dev libfmt-dev nlohmann-json3-dev robin-map-dev)

# Debian's source, without a change to the machine's own package lists.
fetch_libarchive() {
  local apt=(apt-get -qq -o Dir::Etc::SourceList="$PWD/apt/sources.list" -o Dir::Etc::SourceParts="$PWD/apt/parts"
    -o Dir::State::Lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt" -o APT::Sandbox::User="$(id -un)")
  mkdir -p apt/parts apt/lists/partial
  { grep -hs '^deb ' /etc/apt/sources.list || true; } | sed 's/^deb /deb-src /' >apt/sources.list
  { cat /etc/apt/sources.list.d/{debian,ubuntu}.sources 2>/dev/null || true; } |
    sed 's/^Types:.*/Types: deb-src/' >apt/parts/system.sources
  "${apt[@]}" update && "${apt[@]}" source libarchive >/dev/null
}

# With decompression alone: the packaged builds bring XML and cryptography along.
build_libarchive() {
  cmake -S libarchive-*/ -B build -G Ninja --log-level=ERROR -Wno-author -DCMAKE_POLICY_VERSION_MINIMUM=3.10 \
    -DCMAKE_C_FLAGS="-w -ffunction-sections" \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_FIND_ROOT_PATH="$STATIC" -DCMAKE_FIND_ROOT_PATH_MODE_{INCLUDE,LIBRARY}=ONLY \
    -DCMAKE_PREFIX_PATH=/ -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_ARCHIVE_OUTPUT_DIRECTORY="$STATIC/lib" \
    -DENABLE_{OPENSSL,NETTLE,LIBB2,LIBXML2,EXPAT,PCREPOSIX,ICONV,ACL,XATTR,TEST,TAR,CPIO,CAT,WERROR}=OFF >/dev/null &&
    ninja -C build archive_static >/dev/null &&
    cp libarchive-*/libarchive/archive{,_entry}.h "$STATIC/include"
}

# Debian's own CMake files would put /usr/include, with its newer glibc, on the search path.
# header_only_package NAME [MACRO]
header_only_package() {
  mkdir -p "$STATIC/lib/cmake/$1"
  printf '%s\n' "add_library($1::$1 INTERFACE IMPORTED)" "target_compile_definitions($1::$1 INTERFACE ${2:-})" \
    >"$STATIC/lib/cmake/$1/$1-config.cmake"
}

gather_licenses() {
  local name package licenses=$STATIC/bundle/licenses
  for name in "${FROM_CONDA[@]}"; do
    package=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$TOOLCHAIN/conda-meta/$name"-[0-9]*.json)
    mkdir -p "$licenses/${name%-static}"
    cp -r "$package/info/licenses/." "$licenses/${name%-static}" || return
  done
  install -D -m 644 libarchive-*/debian/copyright "$licenses/libarchive/copyright"
  for name in "${FROM_DEBIAN[@]}"; do
    install -D -m 644 "/usr/share/doc/$name/copyright" "$licenses/${name%-dev}/copyright" || return
  done
}

make_static_prefix() (
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$STATIC"/{lib,include,bundle} && cd "$work" || exit
  cp "$TOOLCHAIN"/lib/lib{dw,elf,z,zstd,lzma,bz2,lz4}.a "$STATIC/lib" &&
    objcopy --redefine-sym crc32=elf_crc32 "$STATIC/lib/libelf.a" && # zlib has that name too
    cp -rL "$TOOLCHAIN"/include/{elfutils,dwarf.h,gelf.h,libelf.h,z*.h,lz*,bzlib.h,libunwind*.h} "$STATIC/include" &&
    cp "/usr/lib/$(uname -m)-linux-gnu"/lib{protobuf-lite,re2}.a "$STATIC/lib" &&
    cp -rL /usr/include/{google,re2,protozero,CLI,fmt,nlohmann,tsl} "$STATIC/include" &&
    # glibc 2.17's own lacks the numbers of newer notes and machines.
    cat /usr/include/elf.h "/usr/include/$(uname -m)-linux-gnu/bits/auxv.h" | grep -vF '<bits/auxv.h>' >"$STATIC/include/elf.h" &&
    header_only_package fmt FMT_HEADER_ONLY && header_only_package nlohmann_json &&
    fetch_libarchive && build_libarchive &&
    # Under a name of its own, so that it never stands in for a libunwind that the job asks for.
    "$TOOLCHAIN/bin/patchelf" --set-soname libwhyoom-unwind.so --output "$STATIC/bundle/libwhyoom-unwind.so" \
      "$TOOLCHAIN/lib/libunwind.so.8" &&
    "$TOOLCHAIN/bin/patchelf" --remove-rpath "$STATIC/bundle/libwhyoom-unwind.so" &&
    gather_licenses
)

install_wheel_dependencies() {
  command -v micromamba >/dev/null || die "the wheel needs micromamba; see docs/install.md"
  install_debian_packages dpkg-dev
  local platform=linux-64
  [[ $(uname -m) == aarch64 ]] && platform=linux-aarch64
  local packages=("gxx_impl_$platform=16" "sysroot_$platform=2.17" patchelf "${FROM_CONDA[@]}")
  cached "$TOOLCHAIN" "${packages[*]}" \
    micromamba create --quiet --yes --prefix "$TOOLCHAIN" --channel conda-forge "${packages[@]}"
  cached "$STATIC" "$(cksum <"${BASH_SOURCE[0]}") $(protoc --version)" make_static_prefix
  cached_venv "$CACHE/wheel/python" auditwheel==6.8.2 scikit-build-core==1.2.1 wheel==0.48.0
}
