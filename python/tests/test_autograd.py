"""Gradients, against a dense layer that each rank computes for all ranks' inputs."""

import functools

import pytest
import torch
from layers import DECODE, MAX_TOKENS, TOKENS, assert_close, dense, inputs, local, matrices, moe, open_group
from ranks import CLUSTERS, DEVICES, ISLAND
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.parametrize("device", DEVICES)


def check_gradients(group, layer, tokens=TOKENS, experts=8):
    """Trains two stacked layers on two micro-batches, whose forward passes both run before either backward pass."""

    def loss(function, given, parameters):
        x, ids, weights = given
        return function(function(x, ids, weights, parameters), ids.flip(1), weights, parameters).square().sum()

    def micro_batches(rank):
        made = [inputs(group.device, tokens[rank], seed=seed, rank=rank, experts=experts) for seed in (0, 1)]
        return [(x.requires_grad_(), ids, weights.requires_grad_()) for x, ids, weights in made]

    all_matrices = matrices(group.device).requires_grad_()
    everyone = [micro_batches(rank) for rank in range(group.ranks)]
    sum(loss(dense, given, all_matrices) for batches in everyone for given in batches).backward()

    local_matrices = local(group, matrices(group.device)).clone().requires_grad_()
    mine = micro_batches(group.rank)
    for one_loss in [loss(layer, given, local_matrices) for given in mine]:
        one_loss.backward()

    for (x, _, weights), (expected_x, _, expected_weights) in zip(mine, everyone[group.rank], strict=True):
        assert_close(x.grad, expected_x.grad)
        assert_close(weights.grad, expected_weights.grad)
    unused = local_matrices.grad is None
    assert_close(torch.zeros_like(local_matrices) if unused else local_matrices.grad, local(group, all_matrices.grad))


def every_form(device, config):
    with open_group(device, config, **DECODE) as group:
        for options in (
            {"layout": "token"},
            {"layout": "expert", "expert_alignment": 4},
            {"layout": "masked"},
            {"layout": "token", "max_rows": 30},
            {"layout": "expert", "max_rows": 70},
        ):
            check_gradients(group, functools.partial(moe, group, **options))
        check_gradients(group, functools.partial(moe, group, layout="expert"), tokens=(5 * MAX_TOKENS, 1, 40))


@pytest.mark.parametrize("config", CLUSTERS)
def test_gradients_match_a_dense_layer(three_ranks, device, config):
    three_ranks.run(every_form, device, config)


def checkpointed(device, config):
    with open_group(device, config) as group:
        for reentrant in (False, True):
            for layout in ("token", "expert"):
                layer = functools.partial(moe, group, layout=layout)
                check_gradients(group, functools.partial(checkpoint, layer, use_reentrant=reentrant))


@pytest.mark.parametrize("config", CLUSTERS)
def test_gradients_match_under_both_kinds_of_checkpoint(three_ranks, device, config):
    three_ranks.run(checkpointed, device, config)


def idle_ranks(device):
    with open_group(device, ISLAND) as group:

        def layer(x, ids, weights, local_matrices):
            batch = group.dispatch(x, ids, weights, layout="expert")
            outputs = torch.zeros_like(batch.rows)
            for expert in batch.expert_counts.nonzero().flatten().tolist():
                rows = batch.expert_ids == expert
                outputs[rows] = (batch.rows[rows] @ local_matrices[expert]).tanh()
            assert outputs.requires_grad == (group.rank == 0)
            return group.combine(outputs, batch)

        check_gradients(group, layer, experts=3)
        check_gradients(group, functools.partial(checkpoint, layer, use_reentrant=False), experts=3)


def test_a_rank_whose_outputs_ignore_its_rows_still_takes_part(three_ranks, device):
    three_ranks.run(idle_ranks, device)


def offloaded(device):
    with open_group(device, ISLAND) as group, torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        check_gradients(group, functools.partial(moe, group, layout="expert"))


def test_saved_tensors_may_be_moved_by_hooks(three_ranks, device):
    three_ranks.run(offloaded, device)


def bias_and_types(device):
    with open_group(device, ISLAND, dtype=torch.bfloat16) as group:
        x, ids, weights = inputs(device, 6, dtype=torch.bfloat16)
        weights, bias = weights.bfloat16().requires_grad_(), torch.zeros_like(x, requires_grad=True)
        batch = group.dispatch(x.requires_grad_(), ids, weights, layout="expert")
        # The gradient of a plain sum has strides of zero.
        group.combine(batch.rows, batch, bias=bias).sum().backward()
        assert_close(x.grad, (weights * (ids >= 0)).sum(1, True).expand_as(x))
        assert_close(weights.grad, x.sum(1, True) * (ids >= 0))
        assert torch.equal(bias.grad, torch.ones_like(x))


def test_bfloat16_weights_and_a_bias_have_gradients(three_ranks, device):
    three_ranks.run(bias_and_types, device)
