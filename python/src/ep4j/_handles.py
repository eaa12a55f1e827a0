"""Finds a routing handle by the tensor that is its memory, so that operators can pass the handle as a tensor."""

import weakref
from collections import deque

from torch import Tensor

from ep4j import _native
from ep4j._errors import BadCallError


class Handles:
    """The handles of one group. Each is forgotten some time after PyTorch has freed its memory."""

    def __init__(self, group: int) -> None:
        self._group = group
        self._by_address: dict[int, int] = {}
        # A finalizer can run on any thread in the middle of any call, so all that it does is append to this.
        self._freed: deque[tuple[int, int]] = deque()

    def add(self, memory: Tensor, handle: int) -> None:
        self._forget_freed()
        address = memory.data_ptr()
        self._by_address[address] = handle
        weakref.finalize(memory.untyped_storage(), self._freed.append, (address, handle))

    def find(self, memory: Tensor) -> int:
        try:
            return self._by_address[memory.data_ptr()]
        except KeyError:
            raise BadCallError(
                "the tensor that holds the batch's handle has been moved or copied; do not offload that tensor"
            ) from None

    def __len__(self) -> int:
        return len(self._by_address)

    def _forget_freed(self) -> None:
        while True:
            try:
                address, handle = self._freed.popleft()
            except IndexError:
                return
            if self._by_address.get(address) == handle:
                del self._by_address[address]
            _native.check(_native.library().ep4j_free_handle(self._group, handle))
