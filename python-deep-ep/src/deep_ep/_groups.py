"""Opens ep4j groups as the calls show which shapes they need.

Opening is collective, so the choice of a group depends only on values that DeepEP requires to be the same on all ranks.
A group stays open for as long as its buffer, which keeps earlier handles and CUDA graphs valid.
"""

import contextlib
import weakref
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist

import ep4j
from ep4j._calls import Layout

# Which calls a group serves:
#   "counted": throughput dispatches in which the host waits for the counts, and their combines.
#   "fixed": throughput dispatches into tensors of a fixed size, and their combines.
#   "low-latency": low-latency dispatches and combines.
#   "repeat": low-latency combines whose batch is no longer in its lane, so that the ids must be dispatched again.
Purpose = Literal["counted", "fixed", "low-latency", "repeat"]
Islands = tuple[tuple[int, ...], ...]


class GroupShape(NamedTuple):
    """The values in which a group must equal a call to serve that call."""

    purpose: Purpose
    device: torch.device
    experts: int
    top_k: int
    hidden: int
    output_type: torch.dtype
    decode_tokens: int = 0


class GroupCapacity(NamedTuple):
    """The sizes and formats that a group supports, or that a call needs."""

    tokens: int
    rows: int
    layouts: frozenset[Layout]
    row_types: frozenset[torch.dtype]
    scale_bytes: int = 0
    alignment: int = 1

    def covers(self, need: "GroupCapacity") -> bool:
        # For sets, <= asks for a subset.
        return all(needed <= present for needed, present in zip(need, self, strict=True))  # type: ignore[operator]

    def grown_to(self, need: "GroupCapacity") -> "GroupCapacity":
        """Returns a capacity that covers both. A size that grows at least doubles, so that few groups are opened."""

        def grown(present: int, needed: int) -> int:
            return present if needed <= present else max(needed, 2 * present)

        return GroupCapacity(
            grown(self.tokens, need.tokens),
            grown(self.rows, need.rows),
            self.layouts | need.layouts,
            self.row_types | need.row_types,
            max(self.scale_bytes, need.scale_bytes),
            max(self.alignment, need.alignment),
        )


class OpenGroup(NamedTuple):
    shape: GroupShape
    capacity: GroupCapacity
    group: ep4j.ExpertGroup


def find_islands(process_group: dist.ProcessGroup) -> Islands:
    """Returns the ranks of each island. Every rank calls this. It raises SetupError where ep4j cannot run."""
    # This small group must not be the one that starts NVSHMEM, because the first group fixes the size of its heap.
    config = {"path": "auto", "network.backend": "proxy"}
    with ep4j.ExpertGroup(process_group=process_group, config=config, name="deep-ep-islands") as group:
        return group.plan.islands


def domain_size(islands: Islands) -> tuple[int, int]:
    """Returns the number of islands and their size. Callers assume equal ranges of ranks, so any other split is
    reported as one domain of all ranks."""
    size = len(islands[0])
    is_even = all(ranks == tuple(range(index * size, (index + 1) * size)) for index, ranks in enumerate(islands))
    return (len(islands), size) if is_even else (1, sum(map(len, islands)))


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _close_all(groups: list[ep4j.ExpertGroup]) -> None:
    """Closes every group, even if closing one raises an error."""
    with contextlib.ExitStack() as closing:
        while groups:
            closing.callback(groups.pop().close)


def _close_when_dropped(groups: list[ep4j.ExpertGroup]) -> None:
    """Closing waits for the GPU, which would ruin a capture. The groups then stay open until the process exits."""
    if not is_capturing():
        _close_all(groups)


class BufferGroups:
    """The groups of one buffer."""

    def __init__(
        self, process_group: dist.ProcessGroup, explicitly_destroy: bool, config: Mapping[str, Any] | None = None
    ) -> None:
        """Without explicitly_destroy, the groups close once neither the buffer nor a throughput handle is left."""
        self.rank, self.ranks = process_group.rank(), process_group.size()
        self.islands = find_islands(process_group)
        self.domain_size = domain_size(self.islands)
        self._process_group = process_group
        self._config = {"concurrent-lanes": False, **(config or {})}
        self._by_shape: dict[GroupShape, list[OpenGroup]] = {}
        self._opened: list[ep4j.ExpertGroup] = []
        self._closed = False
        if not explicitly_destroy:
            weakref.finalize(self, _close_when_dropped, self._opened).atexit = False  # type: ignore[misc]

    def first_expert(self, experts: int, rank: int) -> int:
        return rank * (experts // self.ranks) + min(rank, experts % self.ranks)

    def find(self, shape: GroupShape, need: GroupCapacity) -> OpenGroup:
        """Returns the smallest group that serves a call. If there is none, every rank opens one."""
        candidates = self._by_shape.setdefault(shape, [])
        for candidate in candidates:
            if candidate.capacity.covers(need):
                return candidate
        capacity = candidates[-1].capacity.grown_to(need) if candidates else need
        group = self._open(
            f"{shape.experts} experts, top-{shape.top_k}, hidden {shape.hidden} and {need.tokens} tokens",
            device=shape.device,
            experts=shape.experts,
            top_k=shape.top_k,
            hidden=shape.hidden,
            output_type=shape.output_type,
            max_decode_tokens=shape.decode_tokens,
            lanes=2 if shape.purpose == "low-latency" else 1,
            max_tokens=capacity.tokens,
            max_received_rows=capacity.rows,
            layouts=capacity.layouts,
            row_types=capacity.row_types,
            max_scale_bytes=capacity.scale_bytes,
            max_expert_alignment=capacity.alignment,
        )
        candidates.append(OpenGroup(shape, capacity, group))
        return candidates[-1]

    def any_group(self) -> ep4j.ExpertGroup:
        """Returns a group for a collective."""
        return self._opened[0] if self._opened else self._open("a barrier")

    def _open(self, use: str, **spec: Any) -> ep4j.ExpertGroup:
        if self._closed:
            raise ep4j.StateError(f"rank {self.rank}: the buffer has been destroyed")
        if is_capturing():
            raise ep4j.StateError(
                f"rank {self.rank}: the buffer has no memory yet for {use} in this mode, and cannot allocate any while"
                " a CUDA graph is captured; make the same call once before the capture"
            )
        name = f"deep-ep-{len(self._opened)}"
        self._opened.append(ep4j.ExpertGroup(process_group=self._process_group, config=self._config, name=name, **spec))
        return self._opened[-1]

    def close(self) -> None:
        self._closed = True
        self._by_shape.clear()
        _close_all(self._opened)
