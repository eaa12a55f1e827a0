# shellcheck shell=bash disable=SC2034
# Variables and functions for check-install and check-compatibility, which source this file.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
jdk=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -XshowSettings:properties -version 2>&1 | sed -n 's/^ *java.home = //p')

# fail LINE...: prints the lines, of which the last says what went wrong, and exits.
fail() {
  printf '%s\n' "${@:1:$#-1}" "${0##*/}: ${*: -1}" >&2
  exit 1
}

# heading TEXT: names the check that follows.
heading() { echo "-- $1 (${SECONDS} s)"; }

# expect TEXT COMMAND...: the command must succeed and print the text.
expect() {
  local text=$1 output
  shift
  if ! output=$("$@" 2>&1 </dev/null) || [[ $output != *"$text"* ]]; then
    fail "$output" "expected success and '$text' from: $*"
  fi
}
