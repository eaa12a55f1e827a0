"""Chooses the stream of each call. An asynchronous call runs on the GPU's communication stream, and any other call on
the caller's current stream."""

import functools

import torch
from torch import Tensor

from deep_ep._events import EventHandle, EventOverlap
from ep4j._streams import StreamOrder

Event = EventHandle | EventOverlap | None


@functools.cache
def communication_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=-1)


@functools.cache
def _order(device: torch.device) -> StreamOrder:
    return StreamOrder(device)


def follow_earlier_calls(device: torch.device) -> None:
    """Orders the current stream after the calls of all buffers. Kernels that wait for peers then never share the GPU,
    so each may use every SM."""
    _order(device).current()


class StreamScope:
    """A block of code that runs on a call's stream.

    Attributes:
        event: After the block, the event that the call returns.
    """

    def __init__(self, device: torch.device, asynchronous: bool, after: Event = None) -> None:
        """With an event to start after, an asynchronous call waits for that event in place of the current stream."""
        self._device = device
        self._asynchronous = asynchronous
        self._after = after.event if isinstance(after, EventOverlap) else after
        self._streams: tuple[torch.cuda.Stream, ...] = ()
        self.event = EventOverlap()

    def __enter__(self) -> "StreamScope":
        if self._asynchronous and self._device.type == "cuda":
            callers, own = self._streams = torch.cuda.current_stream(self._device), communication_stream(self._device)
            if self._after is None:
                own.wait_stream(callers)
            torch.cuda.set_stream(own)
        if self._after is not None:
            self._after.current_stream_wait()
        return self

    def uses(self, *tensors: object) -> None:
        """Keeps the allocator from reusing the memory of inputs and results until both streams are done with them. The
        arguments may be nested, and anything that is not a tensor is passed over."""
        for tensor in tensors if self._streams else ():
            if isinstance(tensor, Tensor) and tensor.is_cuda:
                for stream in self._streams:
                    tensor.record_stream(stream)
            elif isinstance(tensor, tuple | list):
                self.uses(*tensor)

    def __exit__(self, *error: object) -> None:
        if self._asynchronous:
            self.event = EventOverlap(EventHandle())
        if self._streams:
            torch.cuda.set_stream(self._streams[0])
