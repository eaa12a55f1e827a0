"""The throughput calls of every kind of buffer. They are ep4j's owned batches."""

from typing import NamedTuple

import torch
from torch import Tensor

from deep_ep._groups import BufferGroups, GroupCapacity, GroupShape, OpenGroup, Purpose
from deep_ep._rows import DispatchInput, Tokens, divide_up
from deep_ep._streams import follow_earlier_calls
from ep4j import _owned
from ep4j._arguments import LAYOUTS, PROTOCOLS, Options
from ep4j._calls import Layout
from ep4j._tensors import with_contiguous_rows

Bias = Tensor | tuple[Tensor, Tensor] | None

# A counted batch of any size passes through a window for this many tokens, if the buffer was given no other number.
DEFAULT_WINDOW_TOKENS = 4096
# No group is smaller, so that the small batches of a decode loop share one group.
_MIN_TOKENS = 128
_USUAL_ALIGNMENT = 128


class BatchFormat(NamedTuple):
    """How a dispatch delivers its batch.

    Attributes:
        max_tokens: The size of the window. With max_rows, no rank may have more tokens.
        max_rows: The size of the tensors if the host does not wait for the counts, and otherwise None.
        sums_in_fp32: Whether combine widens the outputs, so that no partial sum is rounded to their type.
    """

    experts: int
    max_tokens: int
    max_rows: int | None = None
    layout: Layout = "token"
    alignment: int = 1
    sums_in_fp32: bool = False

    def sum_type(self, output_type: torch.dtype) -> torch.dtype:
        """Returns the type in which a combine sends outputs that the caller has in `output_type`."""
        return torch.float32 if self.sums_in_fp32 else output_type


class ReceivedTensors(NamedTuple):
    """The tensors of a batch, in the order of ep4j_buffers."""

    values: Tensor
    scales: Tensor | None
    ids: Tensor | None
    weights: Tensor | None
    source_ranks: Tensor
    source_tokens: Tensor
    expert_counts: Tensor
    expert_ends: Tensor | None
    row_count: Tensor
    source_choices: Tensor | None
    source_counts: Tensor


class DispatchRouting:
    """The routing of one dispatch, which later calls repeat or reverse.

    An ep4j handle belongs to one group, and so to one width and type of rows. For a later call with other rows, this
    class dispatches with the same ids in a group that fits. The order of a batch's rows depends only on the ids.

    Attributes:
        rows: The size of the batch's tensors.
        expert_counts: Each local expert's tokens, or an empty list if the host did not wait for them.
    """

    def __init__(self, groups: BufferGroups, ids: Tensor, form: BatchFormat) -> None:
        if not isinstance(ids, Tensor) or ids.dim() != 2:
            raise ValueError("topk_idx must be a tensor [tokens, top_k]")
        self.groups = groups
        self.ids = ids
        self.form = form
        self.rows = 0
        self.expert_counts: list[int] = []
        self._handles: list[tuple[OpenGroup, Tensor]] = []

    def dispatch(
        self, rows: DispatchInput, weights: Tensor | None, sms: int, column_major_scales: bool = False
    ) -> tuple[Tokens, ReceivedTensors]:
        """Routes by the ids. If `weights` is None, the received weights are None too."""
        found = self._find_group(rows, rows.hidden, self.form.sum_type(rows.output_type))
        received, _ = self._deliver(found, rows, weights, sms, column_major_scales)
        return rows.restore(received.values, received.scales, column_major_scales), received

    def replay(
        self, rows: DispatchInput, sms: int, column_major_scales: bool = False, with_ids: bool = False
    ) -> tuple[Tokens, Tensor | None]:
        """Sends other tokens the same way, and returns their rows and, on request, their ids."""
        for found, handle in self._handles:
            capacity = found.capacity
            if (
                found.shape.hidden == rows.hidden
                and rows.values.dtype in capacity.row_types
                and rows.scale_bytes <= capacity.scale_bytes
            ):
                follow_earlier_calls(self.ids.device)
                values, scales = rows.allocate(self.rows, column_major_scales)
                ids = self.ids.new_empty(self.rows, self.ids.shape[1]) if with_ids else None
                options = self._options(sms, rows.scale_format)
                _owned.replay_into(found.group, options, rows.values, rows.scales, handle, [values, scales, ids])
                return rows.restore(values, scales, column_major_scales), ids
        tokens, received = self.dispatch(rows, None, sms, column_major_scales)
        return tokens, received.ids if with_ids else None

    def combine(
        self,
        x: Tensor,
        row_weights: Tensor | None,
        bias: Bias,
        sms: int,
        summed_weights: bool = False,
        rank_sums: bool = True,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns each token's unweighted sum in DeepEP's order, and the rows' weights at their tokens' choices.

        Args:
            summed_weights: Adds each top-k position over all ranks that have the token.
            rank_sums: Whether a rank may sum and round a token's outputs before they travel.
        """
        if not isinstance(x, Tensor) or x.dim() != 2:
            raise ValueError("x must be a tensor [rows, hidden]")
        found, handle = self._handle_for(x, sms)
        follow_earlier_calls(x.device)

        def prepared(tensor: Tensor) -> Tensor:
            return with_contiguous_rows(tensor.float() if self.form.sums_in_fp32 else tensor)

        biases = [bias] if isinstance(bias, Tensor) else bias or ()
        if len(biases) > 2:
            raise ValueError("bias must be a tensor, or a tuple of two tensors")
        first, second, *_ = [prepared(each) for each in biases if each is not None] + [None, None]
        gradients = None
        if row_weights is not None:
            gradients = x.new_empty(self.ids.shape, dtype=torch.float32), row_weights.float().contiguous()
        # Weights that come with the combine are applied on the token's rank, so the experts' ranks sum nothing.
        ones = None
        if not rank_sums and self.form.layout == "expert" and not self.form.sums_in_fp32:
            ones = x.new_ones(1, dtype=torch.float32).expand(self.ids.shape)
        result = _owned.combine(
            found.group,
            self._options(sms),
            prepared(x),
            handle,
            self.ids.shape[0],
            ones,
            first,
            gradients,
            unweighted=ones is None,
            second_bias=second,
            by_last_choice=True,
            summed_gradients=summed_weights,
        )
        return result.to(x.dtype), gradients[0] if gradients else None

    def _handle_for(self, outputs: Tensor, sms: int) -> tuple[OpenGroup, Tensor]:
        hidden, sum_type = outputs.shape[1], self.form.sum_type(outputs.dtype)
        for found, handle in self._handles:
            if (found.shape.hidden, found.shape.output_type) == (hidden, sum_type):
                return found, handle
        one_byte = DispatchInput(self.ids.new_zeros(self.ids.shape[0], 1, dtype=torch.uint8))
        found = self._find_group(one_byte, hidden, sum_type)
        return found, self._deliver(found, one_byte, None, sms, False)[1]

    def _find_group(self, rows: DispatchInput, hidden: int, sum_type: torch.dtype) -> OpenGroup:
        form, ranks, top_k = self.form, self.groups.ranks, self.ids.shape[1]
        tokens = max(form.max_tokens, _MIN_TOKENS)
        if form.max_rows is None:
            # Twice an even load passes in one round, and the smallest round always fits.
            received_rows = max(2 * tokens, ranks) * top_k
        else:
            received_rows = divide_up(form.max_rows * tokens, max(form.max_tokens, 1))
        purpose: Purpose = "counted" if form.max_rows is None else "fixed"
        shape = GroupShape(purpose, rows.values.device, form.experts, top_k, hidden, sum_type)
        row_types = frozenset((rows.output_type, torch.float8_e4m3fn, torch.uint8))
        alignment = max(form.alignment, _USUAL_ALIGNMENT)
        need = GroupCapacity(tokens, received_rows, frozenset([form.layout]), row_types, rows.scale_bytes, alignment)
        return self.groups.find(shape, need)

    def _options(self, sms: int, scale_format: int = 0) -> Options:
        return Options(
            0, LAYOUTS[self.form.layout], PROTOCOLS["throughput"], self.form.alignment, 0, scale_format, 0, sms
        )

    def _deliver(
        self, found: OpenGroup, rows: DispatchInput, weights: Tensor | None, sms: int, column_major_scales: bool
    ) -> tuple[ReceivedTensors, Tensor]:
        group, by_token = found.group, self.form.layout == "token"

        def integers(count: int) -> Tensor:
            return torch.empty(count, dtype=torch.int32, device=group.device)

        def make_tensors(count: int, expert_counts: list[int]) -> ReceivedTensors:
            self.rows, self.expert_counts = count, expert_counts
            choices = (count, self.ids.shape[1]) if by_token else (count,)
            return ReceivedTensors(
                *rows.allocate(count, column_major_scales),
                ids=self.ids.new_empty(choices) if by_token else None,
                weights=None if weights is None else rows.values.new_empty(choices, dtype=torch.float32),
                source_ranks=integers(count),
                source_tokens=integers(count),
                expert_counts=integers(group.local_experts),
                expert_ends=None if by_token else integers(group.local_experts),
                row_count=integers(1),
                source_choices=None if by_token else integers(count),
                source_counts=integers(group.ranks),
            )

        # No caller of DeepEP asks for the errors that a GPU finds after its call has returned.
        group.poll()
        follow_earlier_calls(group.device)
        options = self._options(sms, rows.scale_format)
        received, handle = _owned.deliver(
            group, options, rows.values, self.ids, weights, rows.scales, None, self.form.max_rows, False, make_tensors
        )
        if all(found is not known for known, _ in self._handles):
            self._handles.append((found, handle))
        return received, handle
