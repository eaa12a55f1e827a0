#!/usr/bin/env bash
# Builds TARGET_FOLDER/bundle, the C API's part of a bundle: libep4j.so, the headers, and the files for pkg-config and
# CMake. Maven and tools/bundle run it.
#
# Usage: build.sh TARGET_FOLDER
here=$(cd "$(dirname "$0")" && pwd)
work=$1/native output=$1/bundle
# shellcheck source=tools/native-lib.sh
source "$here/../../../../tools/native-lib.sh"

jdk=$("$java" -XshowSettings:properties -version 2>&1 | sed -n 's/^ *java.home = //p')
version=$(sed -n '0,/<version>/s/.*<version>\([0-9.]*\).*/\1/p' "$here/../../../pom.xml")
# exports.map decides what the library exports.
flags=("${strict[@]}" -O2 -fvisibility=default -DEP4J_VERSION="\"$version\"" -I"$here" -I"$here/../include"
  -isystem "$jdk/include" -isystem "$jdk/include/linux")

objects=()
while read -r source; do
  objects+=("$work/${source//\//-}.o")
  compile "$here/$source" "${objects[-1]}" "${flags[@]}"
done < <(find "$here" -name '*.cpp' -printf '%P\n' | sort)

rm -rf "$output"
mkdir -p "$output/lib"
cp -r "$here/../include" "$output"
if [[ -d $here/../lib ]]; then
  cp -r "$here/../lib" "$output"
  find "$output/lib" -type f -exec sed -i "s/@VERSION@/$version/g" {} +
fi
# A JVM cannot be unloaded, so neither can the library that it calls.
"$cxx" -shared -pthread "${strip[@]}" -static-libstdc++ -Wl,--gc-sections -Wl,--version-script="$here/exports.map" \
  -Wl,--no-undefined -Wl,-z,noexecstack -Wl,-z,nodelete -Wl,-z,now -Wl,-soname,libep4j.so \
  -o "$output/lib/libep4j.so" "${objects[@]}" -ldl
