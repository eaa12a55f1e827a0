# shellcheck shell=bash disable=SC2034
# Variables and functions for the scripts tools/check-*, which source this file.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
jdk=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -XshowSettings:properties -version 2>&1 | sed -n 's/^ *java.home = //p')

# fail LINE...: prints the lines, of which the last says what went wrong, and exits.
fail() {
  printf '%s\n' "${@:1:$#-1}" "${0##*/}: ${*: -1}" >&2
  exit 1
}

# heading TEXT: names the check that follows.
heading() { echo "-- $1 (${SECONDS} s)"; }

python=${EP4J_TEST_PYTHON:-python3}

# has_python WHAT MODULE...: succeeds if the Python has the modules, and otherwise says that WHAT is skipped. In CI, or if
# EP4J_TEST_PYTHON names the Python, a missing module is an error.
has_python() {
  local missing
  missing=$("$python" -c 'import importlib.util, sys
print(", ".join(name for name in sys.argv[1:] if not importlib.util.find_spec(name)))' "${@:2}") || missing=${*:2}
  [[ $missing ]] || return 0
  [[ ${CI-} != true && ! ${EP4J_TEST_PYTHON-} ]] || fail "cannot run $1, because $python lacks $missing"
  echo "-- SKIPPED $1, because $python lacks $missing. EP4J_TEST_PYTHON can name another Python"
  return 1
}

# expect TEXT COMMAND...: the command must succeed and print the text.
expect() {
  local text=$1 output
  shift
  if ! output=$("$@" 2>&1 </dev/null) || [[ $output != *"$text"* ]]; then
    fail "$output" "expected success and '$text' from: $*"
  fi
}
