"""DeepEP 2.1's ElasticBuffer, and EPBuffer, which is its name in DeepEP 2.5."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from deep_ep import _unsupported
from deep_ep._elastic_handle import EPHandle
from deep_ep._events import EventHandle, EventOverlap
from deep_ep._groups import BufferGroups, domain_size, find_islands
from deep_ep._rows import DispatchInput, Tokens, device_of, divide_up, round_up
from deep_ep._streams import Event, StreamScope, communication_stream, follow_earlier_calls
from deep_ep._throughput import DEFAULT_WINDOW_TOKENS, BatchFormat, Bias, DispatchRouting

Dispatched = tuple[Tokens, Tensor | None, Tensor | None, EPHandle, EventOverlap]
Combined = tuple[Tensor, Tensor | None, EventOverlap]

_DEFAULT_TIMEOUT_SECONDS = 100
_SIZE_ALIGNMENT = 2 << 20
# ep4j's own budget is at most the larger of these. A call's num_sms only lowers it.
_SMS_BESIDE_COMPUTE, _SMS_ALONE = 20, 32

_ENGRAM = "Engram"
_PIPELINE = "pipeline sends"
_AGRS = "all-gather sessions; ep4j.ExpertGroup has collectives"
_BALANCING = "DeepEP's load balancing; ep4j.ExpertGroup can rebalance experts"


def get_physical_domain_size(group: dist.ProcessGroup) -> tuple[int, int]:
    """Returns the number of islands, and the ranks in each. Every rank calls this."""
    return domain_size(find_islands(group))


def get_logical_domain_size(group: dist.ProcessGroup, allow_hybrid_mode: bool = True) -> tuple[int, int]:
    """Returns what `get_physical_domain_size` does, because ep4j always sends through an island's gateways."""
    return get_physical_domain_size(group)


class _ElasticBufferBase:
    """What ElasticBuffer and EPBuffer share. Memory is allocated at the first call of each shape, so `num_bytes` is
    only an attribute. Results are always deterministic. ep4j chooses the links and the queue pairs."""

    def __init__(
        self,
        group: dist.ProcessGroup,
        num_bytes: int | None,
        num_max_tokens_per_rank: int,
        hidden: int,
        deterministic: bool,
        allow_hybrid_mode: bool,
        allow_multiple_reduction: bool,
        prefer_overlap_with_compute: bool,
        num_allocated_qps: int,
        timeout_seconds: int,
        explicitly_destroy: bool,
    ) -> None:
        self.group = group
        self.rank_idx = group.rank()
        self.num_ranks = group.size()
        hint = self.get_buffer_size_hint(group, num_max_tokens_per_rank, hidden)
        self.num_bytes = hint if num_bytes is None else num_bytes
        self.num_max_tokens_per_rank = num_max_tokens_per_rank
        self.deterministic = deterministic
        self.allow_hybrid_mode = allow_hybrid_mode
        self.allow_multiple_reduction = allow_multiple_reduction
        self.prefer_overlap_with_compute = prefer_overlap_with_compute
        self.num_allocated_qps = num_allocated_qps or 1
        self.explicitly_destroy = explicitly_destroy
        self._hidden = hidden
        # DeepEP's default leaves the timeout to ep4j's config.
        is_default = timeout_seconds == _DEFAULT_TIMEOUT_SECONDS
        self._groups = BufferGroups(group, explicitly_destroy, {} if is_default else {"timeout": f"{timeout_seconds}s"})
        self.num_rdma_ranks, self.num_nvlink_ranks = self.get_physical_domain_size()
        self.num_scaleout_ranks, self.num_scaleup_ranks = self.get_logical_domain_size()
        self.scaleout_rank_idx, self.scaleup_rank_idx = divmod(self.rank_idx, self.num_scaleup_ranks)

    def destroy(self) -> None:
        """Waits for the calls so far, and frees the buffer's memory."""
        self._groups.close()

    @staticmethod
    def get_buffer_size_hint(
        group: dist.ProcessGroup,
        num_max_tokens_per_rank: int,
        hidden: int,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
    ) -> int:
        """Returns roughly what a plain dispatch without a host wait takes: rows and outputs for every rank's tokens."""
        return round_up(2 * group.size() * num_max_tokens_per_rank * hidden * 2, _SIZE_ALIGNMENT)

    @staticmethod
    def capture() -> EventHandle:
        return EventHandle()

    def get_comm_stream(self) -> torch.cuda.Stream:
        """Returns the stream of the asynchronous calls on the current GPU."""
        return communication_stream(torch.device("cuda", torch.cuda.current_device()))

    def get_physical_domain_size(self) -> tuple[int, int]:
        """Returns the number of islands, and the ranks in each. Unequal islands are reported as one."""
        return self._groups.domain_size

    def get_logical_domain_size(self) -> tuple[int, int]:
        return self.get_physical_domain_size()

    def get_theoretical_num_sms(
        self,
        num_experts: int,
        num_topk: int,
        num_scaleout_topk: int = 0,
        rdma_gbs: float = 0,
        nvlink_gbs: float = 0,
        sm_read_gbs: float = 200,
        sm_write_gbs: float = 50,
    ) -> int:
        """Returns the most SMs of a call that gives no `num_sms`. Within that, ep4j chooses by the links' rates."""
        return _SMS_BESIDE_COMPUTE if self.prefer_overlap_with_compute else _SMS_ALONE

    def get_theoretical_num_qps(self, num_sms: int) -> int:
        return self.num_allocated_qps

    def barrier(self, use_comm_stream: bool = True, with_cpu_sync: bool = False, sequential: bool = True) -> None:
        """Makes the current stream wait for every rank's barrier. With `with_cpu_sync`, the host waits too."""
        group = self._groups.any_group()
        follow_earlier_calls(group.device)
        group.barrier()
        if with_cpu_sync:
            group.check()

    def _form(
        self, experts: int, top_k: int, max_tokens: int, alignment: int, expand: bool, waits: bool
    ) -> BatchFormat:
        # A gateway always sums its island's outputs. If the caller forbids rounding that partial sum, it is in FP32.
        in_fp32 = len(self._groups.islands) > 1 and not (self.allow_multiple_reduction and self.allow_hybrid_mode)
        window = min(self.num_max_tokens_per_rank or DEFAULT_WINDOW_TOKENS, 2 * DEFAULT_WINDOW_TOKENS)
        form = BatchFormat(experts, window, None, "expert" if expand else "token", alignment if expand else 1, in_fp32)
        if waits:
            return form
        if max_tokens <= 0:
            raise ValueError("do_cpu_sync=False needs num_max_tokens_per_rank; give it to the call or the buffer")
        rows = self.num_ranks * max_tokens
        if expand:
            local_experts = divide_up(experts, self.num_ranks)
            rows = round_up(rows * min(top_k, local_experts) + local_experts * (alignment - 1), alignment)
        return form._replace(max_tokens=max_tokens, max_rows=rows)

    def _dispatch(
        self,
        x: Tokens,
        topk_idx: Tensor | None,
        topk_weights: Tensor | None,
        total_counts: Tensor | None,
        num_experts: int | None,
        max_tokens: int | None,
        alignment: int | None,
        num_sms: int,
        events: tuple[Event, Event],
        asynchronous: bool,
        handle: EPHandle | None,
        copies_ids: bool,
        waits: bool | None,
        expand: bool,
        column_major_scales: bool,
    ) -> Dispatched:
        with StreamScope(device_of(x), asynchronous, events[0]) as call:
            _wait_for(events[1])
            rows = DispatchInput(x, self._hidden)
            if handle is not None:
                _require_same_routing(handle, topk_idx, num_experts, alignment, expand)
                sms, weights = num_sms or handle.num_sms, None
                if topk_weights is None:
                    tokens, ids = handle._route.replay(rows, sms, column_major_scales, with_ids=not expand)
                else:
                    tokens, received = handle._route.dispatch(rows, topk_weights, sms, column_major_scales)
                    ids, weights = received.ids, received.weights
            elif topk_idx is None or num_experts is None:
                raise ValueError("dispatch needs topk_idx and num_experts, or a handle")
            else:
                top_k, alignment = topk_idx.shape[-1], alignment or 1
                max_tokens = self.num_max_tokens_per_rank if max_tokens is None else max_tokens
                sms = num_sms or self.get_theoretical_num_sms(num_experts, top_k)
                form = self._form(num_experts, top_k, max_tokens, alignment, expand, waits is None or bool(waits))
                route = DispatchRouting(self._groups, topk_idx.clone() if copies_ids else topk_idx, form)
                tokens, received = route.dispatch(rows, topk_weights, sms, column_major_scales)
                ids, weights = received.ids, received.weights
                if total_counts is not None:
                    total_counts.add_(received.expert_counts)
                handle = EPHandle(route, received, alignment, max_tokens, sms)
                handle._dispatched = EventHandle() if asynchronous else None
                call.uses(*vars(handle).values())
            call.uses(x, topk_idx, topk_weights, total_counts, handle.topk_idx, tokens, ids, weights)
        return tokens, ids, weights, handle, call.event

    def _combine(
        self,
        x: Tensor,
        handle: EPHandle,
        topk_weights: Tensor | None,
        bias: Bias,
        num_sms: int,
        events: tuple[Event, Event],
        asynchronous: bool,
    ) -> Combined:
        with StreamScope(x.device, asynchronous, events[0]) as call:
            _wait_for(events[1])
            sms = num_sms or handle.num_sms
            results = handle._route.combine(x, topk_weights, bias, sms, rank_sums=bool(self.allow_multiple_reduction))
            call.uses(x, topk_weights, bias, handle.topk_idx, results)
        return (*results, call.event)


def _wait_for(event: Event) -> None:
    if event is not None:
        event.current_stream_wait()


def _require_same_routing(
    handle: EPHandle, topk_idx: Tensor | None, experts: int | None, alignment: int | None, expand: bool
) -> None:
    if topk_idx is not None:
        raise ValueError("dispatch got both a handle and topk_idx; pass one or the other")
    for name, value in {"num_experts": experts, "expert_alignment": alignment, "do_expand": bool(expand)}.items():
        if value is not None and value != getattr(handle, name):
            raise ValueError(f"{name} is {value}, but the handle's is {getattr(handle, name)}; pass the same")


class ElasticBuffer(_ElasticBufferBase):
    """Dispatch and combine with DeepEP 2.1's arguments and results."""

    def __init__(
        self,
        group: dist.ProcessGroup,
        num_bytes: int | None = None,
        num_cpu_bytes: int = 0,
        num_max_tokens_per_rank: int = 0,
        hidden: int = 0,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        deterministic: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
        prefer_overlap_with_compute: bool = True,
        sl_idx: int = 3,
        num_allocated_qps: int = 0,
        num_cpu_timeout_secs: int = 300,
        num_gpu_timeout_secs: int = _DEFAULT_TIMEOUT_SECONDS,
        explicitly_destroy: bool = False,
    ) -> None:
        _unsupported.refuse_if_set(_ENGRAM, num_cpu_bytes=num_cpu_bytes)
        super().__init__(
            group,
            num_bytes,
            num_max_tokens_per_rank,
            hidden,
            deterministic,
            allow_hybrid_mode,
            allow_multiple_reduction,
            prefer_overlap_with_compute,
            num_allocated_qps,
            num_gpu_timeout_secs,
            explicitly_destroy,
        )

    def dispatch(
        self,
        x: Tokens,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        num_experts: int | None = None,
        num_max_tokens_per_rank: int | None = None,
        expert_alignment: int | None = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        previous_event_before_epilogue: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
        handle: EPHandle | None = None,
        do_handle_copy: bool = True,
        do_cpu_sync: bool | None = None,
        do_expand: bool = False,
        do_zero_padding: bool = False,
        use_tma_aligned_col_major_sf: bool = False,
    ) -> Dispatched:
        """Sends each token to the ranks that have its experts, and returns the rows in the types of `x`, their local
        ids, their weights, a handle and the event.

        There is a row for each token, or with `do_expand` for each token and local expert. Expanded rows are sorted by
        expert and have no ids, and their padding is always zero. With `do_cpu_sync=False` the tensors are sized for the
        worst case of `num_max_tokens_per_rank`, and the host does not wait.
        """
        return self._dispatch(
            x,
            topk_idx,
            topk_weights,
            cumulative_local_expert_recv_stats,
            num_experts,
            num_max_tokens_per_rank,
            expert_alignment,
            num_sms,
            (previous_event, previous_event_before_epilogue),
            async_with_compute_stream,
            handle,
            do_handle_copy,
            do_cpu_sync,
            do_expand,
            use_tma_aligned_col_major_sf,
        )

    def combine(
        self,
        x: Tensor,
        handle: EPHandle,
        topk_weights: Tensor | None = None,
        bias: Bias = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        previous_event_before_epilogue: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> Combined:
        """Returns the sum of each token's rows and of up to two biases, the rows' `topk_weights` at their tokens'
        choices, and the event. The rows are not multiplied by the weights."""
        events = previous_event, previous_event_before_epilogue
        return self._combine(x, handle, topk_weights, bias, num_sms, events, async_with_compute_stream)

    get_engram_storage_size_hint = _unsupported.UnsupportedMethod(_ENGRAM)
    engram_write = _unsupported.UnsupportedMethod(_ENGRAM)
    engram_fetch = _unsupported.UnsupportedMethod(_ENGRAM)
    get_pp_buffer_size_hint = _unsupported.UnsupportedMethod(_PIPELINE)
    pp_set_config = _unsupported.UnsupportedMethod(_PIPELINE)
    pp_send = _unsupported.UnsupportedMethod(_PIPELINE)
    pp_recv = _unsupported.UnsupportedMethod(_PIPELINE)
    get_agrs_num_max_session_bytes = _unsupported.UnsupportedMethod(_AGRS)
    get_agrs_buffer_size_hint = _unsupported.UnsupportedMethod(_AGRS)
    create_agrs_session = _unsupported.UnsupportedMethod(_AGRS)
    destroy_agrs_session = _unsupported.UnsupportedMethod(_AGRS)
    agrs_new_session = _unsupported.UnsupportedMethod(_AGRS)
    agrs_set_config = _unsupported.UnsupportedMethod(_AGRS)
    agrs_get_inplace_tensor = _unsupported.UnsupportedMethod(_AGRS)
    all_gather = _unsupported.UnsupportedMethod(_AGRS)


class EPBuffer(_ElasticBufferBase):
    """Dispatch and combine with DeepEP 2.5's arguments and results. They are those of `ElasticBuffer`, except that with
    `defer_epilogue` a call returns only its event, and the event's `current_stream_wait` returns the other results."""

    def __init__(
        self,
        group: dist.ProcessGroup,
        num_bytes: int | None = None,
        num_max_tokens_per_rank: int = 0,
        hidden: int = 0,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        lb_allocation_plan_or_num_bytes: Any = 0,
        deterministic: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
        prefer_overlap_with_compute: bool = True,
        sl_idx: int | None = None,
        num_allocated_qps: int = 0,
        num_cpu_timeout_secs: int = 300,
        num_gpu_timeout_secs: int = _DEFAULT_TIMEOUT_SECONDS,
        explicitly_destroy: bool = False,
    ) -> None:
        _unsupported.refuse_if_set(_BALANCING, lb_allocation_plan_or_num_bytes=lb_allocation_plan_or_num_bytes)
        super().__init__(
            group,
            num_bytes,
            num_max_tokens_per_rank,
            hidden,
            deterministic,
            allow_hybrid_mode,
            allow_multiple_reduction,
            prefer_overlap_with_compute,
            num_allocated_qps,
            num_gpu_timeout_secs,
            explicitly_destroy,
        )

    def dispatch(
        self,
        x: Tokens,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        num_experts: int | None = None,
        num_max_tokens_per_rank: int | None = None,
        expert_alignment: int | None = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
        handle: EPHandle | None = None,
        do_handle_copy: bool = False,
        do_cpu_sync: bool | None = None,
        do_expand: bool = False,
        do_zero_padding: bool = False,
        use_tma_aligned_col_major_sf: bool = False,
        defer_epilogue: bool = False,
    ) -> Dispatched | EventOverlap:
        results = self._dispatch(
            x,
            topk_idx,
            topk_weights,
            cumulative_local_expert_recv_stats,
            num_experts,
            num_max_tokens_per_rank,
            expert_alignment,
            num_sms,
            (previous_event, None),
            async_with_compute_stream,
            handle,
            do_handle_copy,
            do_cpu_sync,
            do_expand,
            use_tma_aligned_col_major_sf,
        )
        return _deferred(results) if defer_epilogue else results

    def combine(
        self,
        x: Tensor,
        handle: EPHandle,
        topk_weights: Tensor | None = None,
        bias: Bias = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
        defer_epilogue: bool = False,
    ) -> Combined | EventOverlap:
        events = previous_event, None
        results = self._combine(x, handle, topk_weights, bias, num_sms, events, async_with_compute_stream)
        return _deferred(results) if defer_epilogue else results

    lb_get_theoretical_num_sms = _unsupported.UnsupportedMethod(_BALANCING)
    lb_prefetch_weights = _unsupported.UnsupportedMethod(_BALANCING)
    lb_reduce_grads = _unsupported.UnsupportedMethod(_BALANCING)


def _deferred(results: Dispatched | Combined) -> EventOverlap:
    others, event = results[:-1], results[-1]
    event.register_hook_after_wait(lambda: others)
    return event
