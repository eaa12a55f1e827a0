"""Fits ep4j into a Python process: signals, logging, forks and exit."""

import ctypes
from typing import Any

open_groups: dict[int, Any] = {}
"""The open groups, by number."""


def install(library: ctypes.CDLL) -> None:
    """Connects a newly loaded libep4j.so to this interpreter."""


def take_interrupt() -> BaseException:
    """Returns, and forgets, what the signal handler that ended a call raised."""
    return KeyboardInterrupt()
