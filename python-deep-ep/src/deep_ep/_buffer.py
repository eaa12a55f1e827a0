"""DeepEP V1's buffer."""

from typing import Any, ClassVar

import torch
import torch.distributed as dist
from torch import Tensor

from deep_ep import _layout, _unsupported
from deep_ep._config import Config
from deep_ep._events import EventHandle, EventOverlap
from deep_ep._groups import BufferGroups, is_capturing
from deep_ep._low_latency import Hook, LowLatencyCalls, LowLatencyHandle
from deep_ep._rows import DispatchInput, Tokens, device_of, round_up
from deep_ep._streams import StreamScope, communication_stream
from deep_ep._throughput import DEFAULT_WINDOW_TOKENS, BatchFormat, Bias, DispatchRouting
from ep4j._calls import Cast, ScaleFormat

_RANK_MASKS = "rank masks; a lost rank ends the buffer"
_WAIT_TIMES = "wait times in a tensor; ep4j has them as metrics"


class Handle:
    """What `Buffer.dispatch` returns for later calls. Of the entries of DeepEP's tuples, it has the two that say where
    each source's rows end: [0] has that in this rank's column, and [-4] as a vector."""

    def __init__(self, route: DispatchRouting, source_counts: Tensor) -> None:
        self.route = route
        self._source_counts = source_counts

    def __getitem__(self, index: int) -> Tensor:
        if index not in (0, -4):
            _unsupported.refuse(f"handle[{index}]", "reading the tables of DeepEP's kernels")
        groups = self.route.groups
        ends = self._source_counts.cumsum(0, dtype=torch.int32)
        if index == -4:
            return ends
        matrix = ends.new_zeros(groups.ranks, groups.ranks)
        matrix[:, groups.rank] = ends
        return matrix


class Buffer:
    """Throughput and low-latency dispatch and combine, with DeepEP V1's arguments and results.

    Memory is allocated at the first call of each shape, so the constructor's sizes are only kept as attributes. ep4j
    chooses the links and the queue pairs.
    """

    num_sms: ClassVar[int] = 20

    def __init__(
        self,
        group: dist.ProcessGroup | None,
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        num_qps_per_rank: int = 24,
        allow_nvlink_for_low_latency_mode: bool = True,
        allow_mnnvl: bool = False,
        explicitly_destroy: bool = False,
        enable_shrink: bool = False,
        comm: Any = None,
        use_fabric: bool = False,
    ) -> None:
        _unsupported.refuse_if_set(_RANK_MASKS, enable_shrink=enable_shrink)
        if group is None:
            _unsupported.refuse_if_set("an MPI communicator; pass a torch.distributed group", comm=comm)
            raise ValueError("group is None; pass a torch.distributed process group")
        self.group = group
        self.rank = group.rank()
        self.group_size = group.size()
        self.num_nvl_bytes = num_nvl_bytes
        self.num_rdma_bytes = num_rdma_bytes
        self.low_latency_mode = low_latency_mode
        self.explicitly_destroy = explicitly_destroy
        self.enable_shrink = enable_shrink
        self._groups = BufferGroups(group, explicitly_destroy)
        self._low_latency = LowLatencyCalls(self._groups)

    def destroy(self) -> None:
        """Waits for the calls so far, and frees the buffer's memory once no tensor is a view of it."""
        self._low_latency = LowLatencyCalls(self._groups)
        self._groups.close()

    @staticmethod
    def is_sm90_compiled() -> bool:
        """Callers ask this to learn whether FP8 works, which it does on every device."""
        return True

    @staticmethod
    def set_num_sms(new_num_sms: int) -> None:
        """Sets the most SMs of a throughput call that has no config."""
        Buffer.num_sms = new_num_sms

    @staticmethod
    def capture() -> EventOverlap:
        return EventOverlap(EventHandle())

    @staticmethod
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int, hidden: int, num_ranks: int, num_experts: int
    ) -> int:
        """Returns roughly what the low-latency calls take: two lanes, each with rows and outputs in BF16."""
        return 2 * 2 * num_experts * num_max_dispatch_tokens_per_rank * hidden * 2

    def get_comm_stream(self) -> torch.cuda.Stream:
        """Returns the stream of the asynchronous calls on the current GPU."""
        return communication_stream(torch.device("cuda", torch.cuda.current_device()))

    @staticmethod
    def get_dispatch_config(num_ranks: int) -> Config:
        return Config(Buffer.num_sms)

    @staticmethod
    def get_combine_config(num_ranks: int) -> Config:
        return Config(Buffer.num_sms)

    def get_dispatch_layout(
        self,
        topk_idx: Tensor,
        num_experts: int,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, Tensor, Tensor, EventOverlap]:
        """Returns this rank's tokens for each rank, island and expert, whether each token goes to each rank, and the
        event. The count for each island is None unless there are several islands, all of one size."""
        with StreamScope(topk_idx.device, async_finish, previous_event) as call:
            layout = _layout.compute(self._groups, topk_idx, num_experts)
            call.uses(topk_idx, layout)
        return (*layout, call.event)

    def dispatch(
        self,
        x: Tokens,
        handle: Handle | None = None,
        num_tokens_per_rank: Tensor | None = None,
        num_tokens_per_rdma_rank: Tensor | None = None,
        is_token_in_rank: Tensor | None = None,
        num_tokens_per_expert: Tensor | None = None,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        expert_alignment: int = 1,
        num_worst_tokens: int = 0,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tokens, Tensor | None, Tensor | None, list[int] | None, Handle | None, EventOverlap]:
        """Sends each token once to each rank that has one of its experts.

        Returns the rows in the types of `x`; their local ids and their weights, with -1 and 0 for other ranks' experts;
        each local expert's tokens, rounded up to `expert_alignment`; a handle; and the event. With a `handle`, only the
        rows and the event are set. With `num_worst_tokens`, which must be the same on all ranks, the tensors have that
        many rows, the host does not wait, and the list is empty.
        """
        sms = (config or Buffer).num_sms
        with StreamScope(device_of(x), async_finish, previous_event) as call:
            rows = DispatchInput(x)
            if handle is not None:
                if topk_idx is not None or topk_weights is not None:
                    raise ValueError("dispatch got both a handle and topk_idx or topk_weights; pass one or the other")
                tokens, _ = handle.route.replay(rows, sms)
                call.uses(x, tokens, handle.route.ids)
                results: tuple[Any, ...] = (tokens, None, None, None, None)
            elif is_token_in_rank is None or num_tokens_per_expert is None:
                raise ValueError("dispatch needs a handle, or the tensors of get_dispatch_layout")
            else:
                experts = num_tokens_per_expert.numel()
                form = BatchFormat(experts, num_worst_tokens or DEFAULT_WINDOW_TOKENS, num_worst_tokens or None)
                if topk_idx is None:
                    route = DispatchRouting(
                        self._groups, _layout.ids_of_ranks(self._groups, is_token_in_rank, experts), form
                    )
                else:
                    if not is_capturing():
                        _layout.require_ranks_match_ids(self._groups, is_token_in_rank, topk_idx, experts)
                    route = DispatchRouting(self._groups, topk_idx.clone(), form)
                tokens, received = route.dispatch(rows, None if topk_idx is None else topk_weights, sms)
                ids, weights, counts = received.ids, received.weights, route.expert_counts
                if weights is not None and ids is not None:
                    weights.masked_fill_(ids < 0, 0)
                if topk_idx is None:
                    ids, counts = None, counts and self._local_counts(num_tokens_per_expert)
                counts = [round_up(count, expert_alignment) for count in counts]
                call.uses(
                    x, is_token_in_rank, num_tokens_per_expert, topk_idx, topk_weights, tokens, received, route.ids
                )
                results = (tokens, ids, weights, counts, Handle(route, received.source_counts))
        return (*results, call.event)

    def _local_counts(self, tokens_per_expert: Tensor) -> list[int]:
        """A dispatch without ids cannot count the experts' tokens, so this adds up the ranks' own counts."""
        groups, experts = self._groups, tokens_per_expert.numel()
        group = groups.any_group()
        totals = group.all_reduce(tokens_per_expert.to(group.device, torch.int32, copy=True))
        return totals[groups.first_expert(experts, self.rank) : groups.first_expert(experts, self.rank + 1)].tolist()

    def combine(
        self,
        x: Tensor,
        handle: Handle,
        topk_weights: Tensor | None = None,
        bias: Bias = None,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, EventOverlap]:
        """Returns the sum of each token's rows and of up to two biases, the sum of its rows' `topk_weights`, and the
        event. The rows are not multiplied by the weights."""
        with StreamScope(x.device, async_finish, previous_event) as call:
            results = handle.route.combine(x, topk_weights, bias, (config or Buffer).num_sms, summed_weights=True)
            call.uses(x, topk_weights, bias, handle.route.ids, results)
        return (*results, call.event)

    def clean_low_latency_buffer(self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int) -> None:
        """Does nothing, because the low-latency calls share no memory with the others."""

    def low_latency_dispatch(
        self,
        x: Tensor,
        topk_idx: Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        dispatch_wait_recv_cost_stats: Tensor | None = None,
        use_fp8: bool = True,
        round_scale: bool = False,
        use_ue8m0: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        use_nvfp4: bool = False,
        x_global_scale: Tensor | None = None,
        use_ue8m0_for_sf: bool = False,
    ) -> tuple[Tokens, Tensor, LowLatencyHandle, EventOverlap, Hook | None]:
        """Sends each token to a slab for each of its experts, with no wait on the host.

        Returns the slabs, [local_experts, ranks * num_max_dispatch_tokens_per_rank, hidden], with their scales if they
        were cast; each slab's rows in use; a handle; the event; and with `return_recv_hook` the function that finishes
        the call. The slabs and the counts are views, which the second dispatch after this one overwrites.
        """
        _unsupported.refuse_if_set(_WAIT_TIMES, dispatch_wait_recv_cost_stats=dispatch_wait_recv_cost_stats)
        _unsupported.refuse_if_set("UE8M0 scales for FP4", use_ue8m0_for_sf=use_ue8m0_for_sf)
        if use_nvfp4 and (use_fp8 or x_global_scale is None):
            raise ValueError("use_nvfp4 needs use_fp8=False and an x_global_scale")
        if use_fp8 and use_ue8m0 and not round_scale:
            raise ValueError("use_ue8m0 needs round_scale=True")
        cast: Cast | None = "nvfp4" if use_nvfp4 else "fp8" if use_fp8 else None
        scale_format: ScaleFormat = "fp32"
        if use_fp8 and round_scale:
            scale_format = "packed_ue8m0" if use_ue8m0 else "power_of_two"
        stats = cumulative_local_expert_recv_stats
        with StreamScope(x.device, _is_asynchronous(async_finish, return_recv_hook)) as call:
            global_scale = x_global_scale.reshape(-1)[:1] if use_nvfp4 and x_global_scale is not None else None
            tokens, counts, handle, hook = self._low_latency.dispatch(
                x,
                topk_idx,
                num_max_dispatch_tokens_per_rank,
                num_experts,
                cast,
                scale_format,
                global_scale,
                stats,
                return_recv_hook,
            )
            call.uses(x, topk_idx, x_global_scale, stats, tokens)
        return tokens, counts, handle, call.event, hook

    def low_latency_combine(
        self,
        x: Tensor,
        topk_idx: Tensor,
        topk_weights: Tensor,
        handle: LowLatencyHandle,
        use_logfmt: bool = False,
        zero_copy: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        out: Tensor | None = None,
        combine_wait_recv_cost_stats: Tensor | None = None,
        overlap: bool = False,
        packed_recv_count: Tensor | None = None,
        comp_signal: Tensor | None = None,
        block_m: int = 64,
        threshold: int = 0,
        num_sms: int = 3,
        src_signals: Tensor | None = None,
        src_signal_expect_value: int = 0,
    ) -> tuple[Tensor, EventOverlap, Hook | None]:
        """Returns each token's weighted sum, the event, and with `return_recv_hook` the function that finishes it.

        With `zero_copy`, the outputs are those in `get_next_low_latency_combine_buffer`, and `x` is not read. The
        arguments after `overlap` have a meaning only with it, and it is not supported.
        """
        _unsupported.refuse_if_set("LogFMT", use_logfmt=use_logfmt)
        _unsupported.refuse_if_set("a GEMM-gated combine, which starts while the outputs are written", overlap=overlap)
        _unsupported.refuse_if_set(_WAIT_TIMES, combine_wait_recv_cost_stats=combine_wait_recv_cost_stats)
        if zero_copy:
            if handle.outputs is None:
                raise ValueError("zero_copy needs the outputs in get_next_low_latency_combine_buffer(handle)")
            x = handle.outputs
        with StreamScope(x.device, _is_asynchronous(async_finish, return_recv_hook)) as call:
            result, hook = self._low_latency.combine(x, topk_idx, topk_weights, handle, out, return_recv_hook)
            call.uses(x, topk_idx, topk_weights, handle.ids, result)
        return result, call.event, hook

    def get_next_low_latency_combine_buffer(self, handle: LowLatencyHandle) -> Tensor:
        """Returns the tensor into which the experts write their outputs for a combine with `zero_copy`."""
        return self._low_latency.combine_buffer(handle)

    get_local_buffer_tensor = _unsupported.UnsupportedMethod("access to the raw buffer")
    low_latency_update_mask_buffer = _unsupported.UnsupportedMethod(_RANK_MASKS)
    low_latency_query_mask_buffer = _unsupported.UnsupportedMethod(_RANK_MASKS)
    low_latency_clean_mask_buffer = _unsupported.UnsupportedMethod(_RANK_MASKS)


def _is_asynchronous(async_finish: bool, return_recv_hook: bool) -> bool:
    if async_finish and return_recv_hook:
        raise ValueError("async_finish and return_recv_hook are both set; set one of them")
    return async_finish
