"""The events by which a caller orders its streams around an asynchronous call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class EventHandle:
    """Marks the work that is on the current stream now. In a process that has not used CUDA, it marks nothing."""

    def __init__(self) -> None:
        self._event = torch.cuda.current_stream().record_event() if torch.cuda.is_initialized() else None

    def current_stream_wait(self) -> None:
        """Makes the current stream wait for the marked work."""
        if self._event is not None:
            torch.cuda.current_stream().wait_event(self._event)


class EventOverlap:
    """The end of a call. As a context manager, it makes the current stream wait at the end of the block.

    Attributes:
        event: None if the call was not asynchronous.
        extra_tensors: Tensors that are kept alive with this object.
    """

    def __init__(self, event: EventHandle | None = None, extra_tensors: tuple[Tensor, ...] | None = None) -> None:
        self.event = event
        self.extra_tensors = extra_tensors
        self.hook_after_wait: Callable[[], Any] | None = None
        self._release_at_exit = False

    def current_stream_wait(self, release_handle: bool = False) -> Any:
        """Makes the current stream wait for the call. Then runs the registered hook once, and returns its result."""
        if self.event is not None:
            self.event.current_stream_wait()
        if release_handle:
            self.event = None
        hook, self.hook_after_wait = self.hook_after_wait, None
        return None if hook is None else hook()

    def wait(self) -> Any:
        return self.current_stream_wait()

    def register_hook_after_wait(self, hook_after_wait: Callable[[], Any]) -> None:
        if self.hook_after_wait is not None:
            raise ValueError("the event has a hook already; wait for the event before you register another")
        self.hook_after_wait = hook_after_wait

    def __call__(self, release_handle: bool = False) -> "EventOverlap":
        self._release_at_exit = release_handle
        return self

    def __enter__(self) -> "EventOverlap":
        return self

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        release, self._release_at_exit = self._release_at_exit, False
        self.current_stream_wait(release)
