# shellcheck shell=bash
# Functions for the modules' native builds, which source this file. The builds need bash and g++, but not make.
#
# The caller sets: classes (the module's target/classes), classpath (its compile class path), work (a scratch folder).
# Outputs are cached by a hash of their inputs, in $EP4J_BUILD_CACHE or else under $work.
# shellcheck disable=SC2034,SC2154
set -euo pipefail

cxx=${CXX:-g++}
java=${JAVA_HOME:+$JAVA_HOME/bin/}java
cache=${EP4J_BUILD_CACHE:-$work/cache}
# Fused multiply-add contraction is off, so that every instruction set rounds in the same way.
cxxflags=(-std=c++17 -O3 -fPIC -pthread -fvisibility=hidden -ffp-contract=off)
strip=(-s)
strict=(-Wall -Wextra -Werror)
mkdir -p "$cache" "$work"

case $("$cxx" -dumpmachine) in
  x86_64*) platform=linux-x86_64 ;;
  aarch64*) platform=linux-arm64 ;;
  *) echo "ep4j builds on x86-64 and aarch64 Linux, not on $("$cxx" -dumpmachine)" >&2 && exit 1 ;;
esac

# cached KEY OUTPUT COMMAND...: runs COMMAND, which writes OUTPUT, unless the cache has KEY.
cached() {
  local kept=$cache/$1 output=$2
  shift 2
  if [[ ! -f $kept ]]; then
    echo "building ${output##*/}" >&2
    "$@"
    cp "$output" "$kept.$$"
    mv "$kept.$$" "$kept"
  fi
  cp "$kept" "$output"
}

digest() { sha256sum | cut -c-32; }

# Prints abi.h, the structs that Java and the kernels share.
abi_header() {
  "$java" -XX:TieredStopAtLevel=1 -Dfile.encoding=UTF-8 -cp "$classpath" io.ep4j.internal.abi.HeaderWriter \
    "$(dirname "${BASH_SOURCE[0]}")/../ep-api/src/main/java"
}

# compile SOURCE OBJECT FLAGS...
compile() {
  local source=$1 object=$2 key
  shift 2
  key=$({
    "$cxx" --version
    printf '%s\n' "${cxxflags[@]}" "$@" | grep -v /
    "$cxx" "${cxxflags[@]}" "$@" -E -P "$source"
  } | digest)
  cached "$key.o" "$object" "$cxx" "${cxxflags[@]}" "$@" -c "$source" -o "$object"
}

# jni_library CLASS INCLUDE_FOLDER LINK_ARGUMENTS...: generates CLASS's JavaCPP glue and links its JNI library.
jni_library() {
  local class=$1 include=$2 name=jni${1##*.} package=${1%.*} jdk glue
  shift 2
  jdk=$("$java" -XshowSettings:properties -version 2>&1 | sed -n 's/^ *java.home = //p')
  "$java" -XX:TieredStopAtLevel=1 -cp "$classpath" org.bytedeco.javacpp.tools.Builder -cp "$classpath" \
    -properties "$platform" -nocompile -d "$work/$name" "$class" >"$work/$name.log" 2>&1 ||
    { cat "$work/$name.log" >&2 && exit 1; }
  for glue in jnijavacpp "$name"; do
    # Generated code is not held to our warnings.
    compile "$work/$name/$glue.cpp" "$work/$name/$glue.o" -O1 -w -I"$include" -I"$jdk/include" -I"$jdk/include/linux"
  done
  mkdir -p "$classes/${package//.//}/$platform"
  # Unused parts of libstdc++, and a static unwinder, would each require a newer glibc, so both are left out.
  "$cxx" -shared -pthread "${strip[@]}" -static-libstdc++ -Wl,--gc-sections -Wl,--exclude-libs,ALL -Wl,--no-undefined \
    -Wl,-z,noexecstack -o "$classes/${package//.//}/$platform/lib$name.so" "$work/$name"/*.o "$@"
}
