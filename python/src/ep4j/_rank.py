"""The C API's group, with what Python keeps beside it."""

import contextlib
import types
import weakref
from collections import deque
from ctypes import byref
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ep4j import _native, _structs, _tensors
from ep4j._errors import BadCallError, StateError
from ep4j._handles import Handles
from ep4j._streams import StreamOrder

if TYPE_CHECKING:
    from ep4j._batch import BatchTensors


class LaneState:
    """What a lane is in the middle of."""

    def __init__(self, device: torch.device) -> None:
        self.streams = StreamOrder(device)
        # Counts the dispatches with views.
        self.batches = 0
        # Whether the latest of those batches has not been combined.
        self.batch_open = False
        # The stream and the tensors of a call that has been sent and not received. A combine's result is first.
        self.sent_on = 0
        self.sent: tuple[Tensor | None, ...] = ()


class _Memory:
    """Frees a closed group's memory once no view refers to this object."""

    def __init__(self, group: int) -> None:
        weakref.finalize(self, _free, group).atexit = False  # type: ignore[misc]


_unfreed: deque[int] = deque()


def _free(group: int) -> None:
    """Freeing waits for the whole GPU, which would ruin a capture. The group is then freed with the next one."""
    _unfreed.append(group)
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return
    with contextlib.suppress(IndexError):
        while True:
            _native.library().ep4j_free(_unfreed.popleft())


class Rank:
    """Owns an ep4j_group."""

    def __init__(self, pointer: int, lanes: int) -> None:
        self.library = _native.library()
        self.pointer = pointer
        self._memory: _Memory | None = _Memory(pointer)
        info = self.info()
        self.rank: int = info.rank
        self.ranks: int = info.ranks
        self.device_code: int = info.device
        self.device = torch.device("cpu") if info.device < 0 else torch.device("cuda", info.device)
        self.output_type = _tensors.DTYPES[info.output_type]
        self.handle_bytes: int = info.handle_bytes
        self.handles = Handles(pointer)
        self.lanes = [LaneState(self.device) for _ in range(lanes)]
        self.views: dict[tuple[object, ...], BatchTensors] = {}
        # The same views by name, for torch.compile. It would not see an entry that a dict gains during tracing.
        self.traced_views = types.SimpleNamespace()

    def info(self, layer: int = 0) -> _structs.Info:
        info = _structs.Info()
        self.check(self.library.ep4j_get_info(self.pointer, layer, byref(info)))
        return info

    def lane(self, index: int) -> LaneState:
        if self._memory is None:
            raise self._closed()
        if not 0 <= index < len(self.lanes):
            raise BadCallError(
                f"rank {self.rank}: there is no lane {index}, as the group has {len(self.lanes)}; raise lanes"
            )
        return self.lanes[index]

    def check(self, status: int) -> None:
        """Raises the error of a call on this group."""
        try:
            _native.check(status)
        except (BadCallError, StateError):
            if self._memory is None:
                raise self._closed() from None
            raise

    def view(self, described: _structs.Tensor) -> Tensor | None:
        return _tensors.view(described, self._memory)

    def close(self) -> None:
        if self._memory is not None:
            try:
                _native.check(self.library.ep4j_close(self.pointer))
            finally:
                self.views.clear()
                vars(self.traced_views).clear()
                self._memory = None

    def _closed(self) -> StateError:
        return StateError(f"rank {self.rank}: the group is closed")
