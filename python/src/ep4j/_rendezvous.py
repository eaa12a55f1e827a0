"""The all-gather with which the ranks of a torch.distributed process group open an ep4j group."""

import ctypes
import itertools
import time
import weakref

import torch.distributed as dist

from ep4j import _structs
from ep4j._errors import SetupError

_contexts = itertools.count(1)
_by_context: "weakref.WeakValueDictionary[int, StoreRendezvous]" = weakref.WeakValueDictionary()


class StoreRendezvous:
    """Gathers through the process group's store. That works with every backend, names the ranks that are missing, and
    does not come between the caller's own collectives."""

    def __init__(self, process_group: dist.ProcessGroup, name: str) -> None:
        # dist.new_group returns a number to a process that is not a member.
        if not isinstance(process_group, dist.ProcessGroup):
            raise SetupError("this process is not in process_group; open the group only on its members")
        self.rank, self.ranks = process_group.rank(), process_group.size()
        store = process_group.get_group_store()
        opened = store.add(f"ep4j/{name}/opened/{self.rank}", 1)
        self._store = dist.distributed_c10d.PrefixStore(f"ep4j/{name}/{opened}", store)
        self._rounds = 0
        self._left = False
        # Why the latest all-gather failed. An exception cannot pass through C.
        self.error: BaseException | None = None
        self.context = next(_contexts)
        _by_context[self.context] = self

    def leave(self, reason: str) -> None:
        """Ends the waits of all ranks, since this one will make no further all-gather."""
        self._left = True
        self._store.compare_set("left", "", f"rank {self.rank} could not open the group: {reason}")

    def all_gather(self, mine: bytes, timeout: float) -> bytes:
        self._rounds += 1
        keys = [f"{self._rounds}/{rank}" for rank in range(self.ranks)]
        self._store.set(keys[self.rank], mine)  # type: ignore[arg-type]
        started = time.monotonic()
        # Store.wait() cannot be interrupted, and logs a warning each time that it times out.
        while not self._store.check(keys):
            waited = time.monotonic() - started
            if self._left or (self._store.check(["left"]) and not self._store.check(keys)):
                raise SetupError(self._store.get("left").decode())
            if waited > timeout:
                missing = [rank for rank, key in enumerate(keys) if not self._store.check([key])]
                raise SetupError(
                    f"rank {self.rank}: ranks {missing} of the process group did not take part within {timeout:g} s;"
                    " open the group on every rank, or raise rendezvous.timeout"
                )
            time.sleep(min(0.0002 + waited / 8, 0.1))
        gathered = b"".join(self._store.multi_get(keys))
        if self._rounds > 1:
            # Every rank has begun this round, and so has read the one before.
            self._store.delete_key(f"{self._rounds - 1}/{self.rank}")
        return gathered


def _call_from_c(context: int, mine: int, gathered: int, size: int, timeout: float) -> int:
    # After an interrupted open, ep4j's own thread can still call this for a rendezvous that is gone.
    rendezvous = _by_context.get(context)
    if rendezvous is None:
        return 1
    try:
        ctypes.memmove(gathered, rendezvous.all_gather(ctypes.string_at(mine, size), timeout), size * rendezvous.ranks)
        return 0
    except BaseException as error:
        rendezvous.error = error
        return 1


ALL_GATHER = _structs.AllGather(_call_from_c)
