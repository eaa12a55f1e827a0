"""V1's low-latency calls. They are ep4j's borrowed batches in layout "masked", on two lanes that take turns."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import ep4j
from deep_ep._groups import BufferGroups, GroupCapacity, GroupShape
from deep_ep._rows import Tokens, divide_up, round_up
from deep_ep._streams import follow_earlier_calls
from ep4j import _borrowed
from ep4j._arguments import CASTS, MASKED, PROTOCOLS, SCALE_FORMATS, Options
from ep4j._batch import BatchTensors
from ep4j._calls import Cast, Layout, ScaleFormat
from ep4j._tensors import with_contiguous_rows

Hook = Callable[[], None]

_MASKED_ONLY: frozenset[Layout] = frozenset(["masked"])
_NVFP4_SCALE_BLOCK = 16


class _Lane:
    """A lane of a group, with the batch that it holds."""

    def __init__(self, group: ep4j.ExpertGroup, index: int) -> None:
        self.group = group
        self.options = Options(index, MASKED, PROTOCOLS["low_latency"], 1, 0, 0, 0, 0)
        # The handle of the batch that can still be combined.
        self.open_batch: LowLatencyHandle | None = None
        self._receive: Hook | None = None

    def finish(self) -> None:
        """Orders the current stream after all earlier calls, and receives the lane's call if that is still to do."""
        follow_earlier_calls(self.group.device)
        receive, self._receive = self._receive, None
        if receive is not None:
            receive()

    def hook(self, afterwards: Hook | None = None) -> Hook:
        """Returns the function that runs the receive half of the call just sent. If the caller never calls that
        function, the lane's next call runs the receive half first."""

        def receive() -> None:
            _borrowed.receive(self.group._rank, self.options.lane)
            if afterwards is not None:
                afterwards()

        self._receive = receive
        return lambda: self.finish() if self._receive is receive else follow_earlier_calls(self.group.device)


class LowLatencyHandle(Sequence[Any]):
    """Reads like DeepEP's tuple: each row's source token, the rows' ranges by source rank, the most tokens of a rank,
    the hidden size, and the number of experts."""

    def __init__(self, shape: GroupShape, ids: Tensor, lane: _Lane, views: BatchTensors) -> None:
        self.shape = shape
        self.ids = ids
        self.ids_version = _version_of(ids)
        self.lane = lane
        self.views = views
        # What get_next_low_latency_combine_buffer has returned.
        self.outputs: Tensor | None = None

    @functools.cached_property
    def _ranges(self) -> Tensor:
        """[local_experts, ranks]. An entry's high half is the first row, and its low half is the number of rows."""
        sources, ranks = self.views.source_ranks, self.lane.group.ranks
        in_use = ~self.views.unused_rows()
        counts = sources.new_zeros(sources.shape[0], ranks, dtype=torch.int64)
        counts.scatter_add_(1, sources.clamp(0, ranks - 1).long(), in_use.long())
        return (counts.cumsum(1) - counts) << 32 | counts

    def __getitem__(self, index: Any) -> Any:
        shape = self.shape
        return (self.views.source_tokens, self._ranges, shape.decode_tokens, shape.hidden, shape.experts)[index]

    def __len__(self) -> int:
        return 5


def _version_of(tensor: Tensor) -> int | None:
    """PyTorch counts a tensor's changes in place, except in inference mode."""
    return None if tensor.is_inference() else tensor._version


class LowLatencyCalls:
    """The low-latency calls of one buffer."""

    def __init__(self, groups: BufferGroups) -> None:
        self._groups = groups
        self._lanes: dict[ep4j.ExpertGroup, list[_Lane]] = {}

    def _next_lane(self, shape: GroupShape, row_type: torch.dtype, scale_bytes: int = 0) -> _Lane:
        need = GroupCapacity(shape.decode_tokens, 0, _MASKED_ONLY, frozenset([row_type]), scale_bytes)
        group = self._groups.find(shape, need).group
        if group not in self._lanes:
            self._lanes[group] = [_Lane(group, index) for index in range(len(group._rank.lanes))]
        lanes = self._lanes[group]
        lanes.reverse()
        lanes[0].finish()
        lanes[0].open_batch = None
        # No caller of DeepEP asks for the errors that a GPU finds after its call has returned.
        group.poll()
        return lanes[0]

    def dispatch(
        self,
        x: Tensor,
        ids: Tensor,
        max_tokens: int,
        experts: int,
        cast: Cast | None,
        scale_format: ScaleFormat,
        global_scale: Tensor | None,
        total_counts: Tensor | None,
        with_hook: bool,
    ) -> tuple[Tokens, Tensor, LowLatencyHandle, Hook | None]:
        if x.dim() != 2 or ids.dim() != 2:
            raise ValueError("x must be [tokens, hidden], and topk_idx must be [tokens, top_k]")
        shape = GroupShape("low-latency", x.device, experts, ids.shape[1], x.shape[1], x.dtype, max_tokens)
        if cast == "nvfp4":
            lane = self._next_lane(shape, torch.uint8, divide_up(shape.hidden, _NVFP4_SCALE_BLOCK))
        else:
            lane = self._next_lane(shape, torch.float8_e4m3fn if cast else x.dtype)
        options = lane.options._replace(
            cast=CASTS[cast], scale_format=SCALE_FORMATS[scale_format], column_major_scales=int(cast == "fp8")
        )
        x = with_contiguous_rows(x)
        _borrowed.dispatch(lane.group, options, x, ids, global_scale=global_scale, send_only=with_hook)
        views = _borrowed.views(lane.group, options, _borrowed.row_format(x, None))
        handle = lane.open_batch = LowLatencyHandle(shape, ids, lane, views)

        received: Tokens = views.rows if views.scales is None else (views.rows, views.scales)
        tiles = None
        if cast == "nvfp4" and views.scales is not None:
            tiles = _ScaleTiles(views.scales)
            received = views.rows.permute(1, 2, 0), tiles.for_caller()

        def afterwards() -> None:
            if total_counts is not None:
                total_counts.add_(views.expert_counts)
            if tiles is not None:
                tiles.fill()

        if not with_hook:
            afterwards()
        return received, views.expert_counts, handle, lane.hook(afterwards) if with_hook else None

    def combine_buffer(self, handle: LowLatencyHandle) -> Tensor:
        """Returns the window's outputs while the batch is open. Afterwards peers may be reading the window, so this
        returns a new tensor."""
        in_window = handle.views.outputs
        assert in_window is not None
        handle.outputs = in_window if handle.lane.open_batch is handle else torch.empty_like(in_window)
        return handle.outputs

    def combine(
        self, x: Tensor, ids: Tensor, weights: Tensor, handle: LowLatencyHandle, out: Tensor | None, with_hook: bool
    ) -> tuple[Tensor, Hook | None]:
        if x.dim() != 3:
            raise ValueError("x must be [local_experts, ranks * num_max_dispatch_tokens_per_rank, hidden]")
        ids_changed = _version_of(handle.ids) != handle.ids_version
        if ids is not handle.ids or ids_changed:
            weights = _weights_by_dispatched_choice(handle.ids, ids, weights)
        lane = handle.lane
        if lane.open_batch is handle and (x.shape[2], x.dtype) == (handle.shape.hidden, handle.shape.output_type):
            lane.finish()
        elif ids_changed:
            raise ep4j.StateError(
                f"rank {lane.group.rank}: the dispatch's topk_idx has changed in place, but this combine must send"
                " those ids again (it is the handle's second combine, follows two later dispatches, or has another"
                " width or type); leave topk_idx unchanged until the handle's last combine"
            )
        else:
            lane = self._route_again(handle, x)
        lane.open_batch = None
        x = with_contiguous_rows(x)
        result = _borrowed.combine(lane.group, lane.options, x, ids.shape[0], weights, None, with_hook, out=out)
        return result, lane.hook() if with_hook else None

    def _route_again(self, handle: LowLatencyHandle, outputs: Tensor) -> _Lane:
        """Returns a lane with an open batch of the handle's routing. The lane is not one whose rows a caller holds."""
        shape = handle.shape._replace(purpose="repeat", hidden=outputs.shape[2], output_type=outputs.dtype)
        lane = self._next_lane(shape, torch.uint8)
        one_byte = handle.ids.new_zeros(handle.ids.shape[0], 1, dtype=torch.uint8)
        _borrowed.dispatch(lane.group, lane.options, one_byte, handle.ids)
        return lane


def _weights_by_dispatched_choice(dispatched: Tensor, combined: Tensor, weights: Tensor) -> Tensor:
    """DeepEP sums the choices that the combine names, which may be fewer than the dispatch's, or in another order. This
    moves each weight to the first of the dispatch's choices of that expert, and gives the others 0."""
    if not dispatched.shape == combined.shape == weights.shape:
        raise ValueError(f"topk_idx and topk_weights must have the dispatch's shape, which is {list(dispatched.shape)}")
    position = (combined.unsqueeze(2) == dispatched.unsqueeze(1)).byte().argmax(2)
    is_sent = (dispatched.gather(1, position) == combined) & (combined >= 0)
    return weights.new_zeros(weights.shape).scatter_add_(1, position, weights.where(is_sent, 0))


class _ScaleTiles:
    """NVFP4's scales in the tiles that Blackwell's GEMMs read. A tile has 4 scales of each of 128 rows, and in memory
    it is [row % 32, row // 32, scale]."""

    def __init__(self, scales: Tensor) -> None:
        self._scales = scales
        experts, rows, columns = scales.shape
        self._tiles = scales.new_empty(experts, divide_up(rows, 128), divide_up(columns, 4), 32, 4, 4)

    def for_caller(self) -> Tensor:
        return self._tiles.view(torch.float8_e4m3fn).permute(3, 4, 1, 5, 2, 0)

    def fill(self) -> None:
        scales = self._scales
        _, rows, columns = scales.shape
        if rows % 128 or columns % 4:
            scales = torch.nn.functional.pad(scales, (0, round_up(columns, 4) - columns, 0, round_up(rows, 128) - rows))
        # The four scales of a row in a tile are moved as one word.
        words = scales.view(torch.int32).unflatten(1, (-1, 4, 32))
        self._tiles.view(torch.int32).squeeze(-1).copy_(words.permute(0, 1, 4, 3, 2))
