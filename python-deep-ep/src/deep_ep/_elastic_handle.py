"""The handle of ElasticBuffer and EPBuffer."""

import functools

import torch
from torch import Tensor

from deep_ep._events import EventHandle
from deep_ep._rows import round_up
from deep_ep._throughput import DispatchRouting, ReceivedTensors


class EPHandle:
    """The routing of a dispatch, for a combine or for another dispatch.

    Attributes:
        num_recv_tokens_per_expert_list: Each local expert's tokens, rounded up to `expert_alignment`. It is empty if
            the host did not wait.
        num_unaligned_recv_tokens_per_expert: Those counts on the device, without the rounding.
        psum_num_recv_tokens_per_expert: The running total of the rounded counts. With `do_expand`, each entry leaves
            out its own expert's padding, and so is the end of that expert's rows.
        psum_num_recv_tokens_per_scaleup_rank: The running total of the received tokens, by their source's position in
            its island.
        num_expanded_tokens: The size of the tensors with `do_expand`.
        dst_buffer_slot_idx, token_metadata_at_forward, channel_linked_list: Tables of DeepEP's kernels. They are empty.
    """

    def __init__(
        self,
        route: DispatchRouting,
        received: ReceivedTensors,
        expert_alignment: int,
        num_max_tokens_per_rank: int,
        num_sms: int,
    ) -> None:
        self.do_expand = route.form.layout == "expert"
        self.num_experts = route.form.experts
        self.expert_alignment = expert_alignment
        self.num_max_tokens_per_rank = num_max_tokens_per_rank
        self.num_sms = num_sms
        self.topk_idx = route.ids
        self.num_recv_tokens_per_expert_list = [round_up(count, expert_alignment) for count in route.expert_counts]
        self.num_expanded_tokens = route.rows if self.do_expand else sum(self.num_recv_tokens_per_expert_list)

        counts = self.num_unaligned_recv_tokens_per_expert = received.expert_counts
        if received.expert_ends is not None:
            self.psum_num_recv_tokens_per_expert = received.expert_ends
        else:
            if expert_alignment > 1:
                counts = (counts + (expert_alignment - 1)) // expert_alignment * expert_alignment
            self.psum_num_recv_tokens_per_expert = counts.cumsum(0, dtype=torch.int32)
        islands, size = route.groups.domain_size
        by_position = received.source_counts.view(islands, size).sum(0) if islands > 1 else received.source_counts
        self.psum_num_recv_tokens_per_scaleup_rank = by_position.cumsum(0, dtype=torch.int32)

        self.dst_buffer_slot_idx = counts.new_empty(0)
        self.token_metadata_at_forward = self.channel_linked_list = None
        self._route = route
        # The handle must not keep the rows alive.
        self._sources = received.source_ranks, received.source_tokens, received.source_choices, received.row_count
        self._dispatched: EventHandle | None = None

    def _await_dispatch(self) -> None:
        if self._dispatched is not None:
            self._dispatched.current_stream_wait()

    @functools.cached_property
    def num_recv_tokens(self) -> int:
        """The received tokens, each counted once, or their upper bound if the host did not wait for the counts."""
        if self._route.form.max_rows is not None:
            return self.num_max_tokens_per_rank * self._route.groups.ranks
        if not self.do_expand:
            return self._route.rows
        self._await_dispatch()
        return int(self.psum_num_recv_tokens_per_scaleup_rank[-1])

    @functools.cached_property
    def recv_src_metadata(self) -> Tensor:
        """int32 [num_recv_tokens, 2 + top_k]: a token's index among all ranks' tokens, its source rank, and with
        `do_expand` the row of each of its choices, or -1. The first read of this attribute waits for the GPU."""
        self._await_dispatch()
        source_ranks, source_tokens, source_choices, row_count = self._sources
        rows = (source_ranks[: int(row_count)] >= 0).nonzero().squeeze(1)
        stride = max(self.num_max_tokens_per_rank, 1)
        tokens, token_of_row = (source_ranks[rows] * stride + source_tokens[rows]).unique(return_inverse=True)
        metadata: Tensor = tokens.new_full((self.num_recv_tokens, 2 + self.topk_idx.shape[1]), -1)
        metadata[: len(tokens), 0] = tokens
        metadata[: len(tokens), 1] = tokens // stride
        if source_choices is not None:
            metadata[token_of_row, 2 + source_choices[rows]] = rows.int()
        return metadata
