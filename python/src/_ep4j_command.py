"""The ep command. It is outside the package ep4j, because importing that package imports PyTorch, which is slow."""

import importlib.util
import os
import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    """Replaces this process with the bundle's ep."""
    package = importlib.util.find_spec("ep4j")
    if package is None or package.origin is None:
        sys.exit("ep: the package ep4j is missing; install it again")
    command = os.path.join(os.path.dirname(package.origin), "_bundle", "bin", "ep")
    # Python ignores these signals, and the next program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(command, [command, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"ep: cannot run {command}: {error.strerror}. It needs bash, and a complete installation of ep4j")
