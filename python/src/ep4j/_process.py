"""Fits libep4j.so into a Python process: signal handlers, logging and exit. docs/embedding.md has the promises."""

import atexit
import contextlib
import ctypes
import functools
import itertools
import logging
import multiprocessing.util
import os
import threading
from collections.abc import Iterator
from typing import Any

from ep4j._errors import EpError

open_groups: dict[int, Any] = {}
"""The open groups, by number."""

_Logger = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32, ctypes.c_char_p)
_InterruptCheck = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)

_logger = logging.getLogger("ep4j")
_raised: BaseException | None = None


def install(library: ctypes.CDLL) -> None:
    """Connects a newly loaded libep4j.so to this interpreter."""
    library.ep4j_set_logger.restype = library.ep4j_set_interrupt_check.restype = None
    # Few messages have the level DEBUG, so Python gets them all, and a level that is set later counts.
    library.ep4j_set_logger(_immortal(_Logger(_log)), None, logging.DEBUG)
    library.ep4j_set_interrupt_check(_immortal(_new_interrupt_check()), None)
    atexit.register(_disconnect, library)
    # libep4j.so closes the groups in exit(), which a process that multiprocessing has forked never calls.
    _close_groups_in_worker(library)
    multiprocessing.util.register_after_fork(library, _close_groups_in_worker)
    os.register_at_fork(after_in_child=open_groups.clear)


def take_interrupt() -> BaseException:
    """Returns, and forgets, what the signal handler that ended a call raised."""
    global _raised
    raised, _raised = _raised, None
    return KeyboardInterrupt() if raised is None else raised


def _immortal(callback: object) -> object:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
    return callback


def _log(context: int | None, level: int, message: bytes) -> None:
    _logger.log(level, message.decode(errors="replace"))


def _new_interrupt_check() -> object:
    """Returns a check that resumes `_run_signal_handlers` on the main thread, and gives 0 on other threads.

    Python runs a pending handler at the first instruction of a function, before any `try` in it, and ctypes would drop
    what the handler raises. So the check is made of iterators, which run no Python code on the way to the generator.
    """
    main = _run_signal_handlers()
    next(main)
    by_thread = {threading.main_thread().ident: main}
    os.register_at_fork(after_in_child=lambda: by_thread.update({threading.get_ident(): main}))
    iterators = map(by_thread.get, iter(threading.get_ident, None), itertools.repeat(itertools.repeat(0)))
    return _InterruptCheck(functools.partial(next, map(next, iterators, itertools.repeat(0))))


def _run_signal_handlers() -> Iterator[int]:
    """Runs the pending handlers each time that it is resumed, and yields 1 if one has raised."""
    global _raised
    status = 0
    while True:
        # The outer block is for a second handler that raises before the inner block has been entered again.
        try:
            while True:
                try:
                    while True:
                        yield status
                        status = 0
                        ctypes.pythonapi.PyErr_CheckSignals()
                except BaseException as error:
                    _raised, status = error, 1
        except BaseException as error:
            _raised, status = error, 1


def _disconnect(library: ctypes.CDLL) -> None:
    """Keeps libep4j.so from calling an interpreter that is shutting down."""
    library.ep4j_set_interrupt_check(None, None)
    library.ep4j_set_logger(None, None, max(_logger.getEffectiveLevel(), logging.WARNING))


def _close_groups_in_worker(library: ctypes.CDLL) -> None:
    if multiprocessing.parent_process() is not None and multiprocessing.get_start_method() != "spawn":
        multiprocessing.util.Finalize(None, _start_closing, exitpriority=0)


def _start_closing() -> None:
    # A finalizer runs before the process waits for its threads, which may still use the groups.
    threading.Thread(target=_close_after_threads, name="ep4j-exit", daemon=False).start()


def _close_after_threads() -> None:
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join()
    # Closing a group makes the calls of daemon threads raise.
    threading.excepthook = lambda arguments: None
    for group in list(open_groups.values()):
        with contextlib.suppress(EpError):
            group.close()
