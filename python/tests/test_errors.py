"""Mistakes raise typed exceptions on every rank, and leave the group usable."""

import copy
import os
import pickle
import time

import pytest
import torch
import torch.distributed as dist
from layers import DECODE, HIDDEN, MAX_TOKENS, assert_close, dense, inputs, local, matrices, moe, open_group
from ranks import DEVICES, ISLAND

import ep4j

FORMS = [{}, {"max_rows": 60}, {"views": True}, {"layout": "masked"}, {"layout": "masked", "views": True}]


def rejected(group, call, code, text):
    """On a GPU, only the rank that made the mistake knows of it before check()."""
    with pytest.raises(ep4j.BadCallError, match=text) as raised:
        call()
        group.check()
    assert raised.value.code == code, raised.value
    given = inputs(group.device, 3)
    all_matrices = matrices(group.device)
    assert_close(moe(group, *given, local(group, all_matrices)), dense(*given, all_matrices))
    group.check()
    return raised.value


def bad_dispatches(device):
    with open_group(device, ISLAND, **DECODE) as group:
        good = inputs(device, 4)
        mistakes = [
            (good._replace(x=good.x.double()), "BAD_ARGUMENT", r"rank 1: .*x is torch.float64 \[4, 64\]"),
            (good._replace(x=good.x[:, :9]), "BAD_ARGUMENT", "rank 1: "),
            (good._replace(x=good.x.half()), "BAD_ARGUMENT", "rank 1: .*FP16"),
            (good._replace(x=good.x.view(1, 1, 4, -1)), "BAD_ARGUMENT", "rank 1: .*1 to 3 dimensions"),
            (good._replace(ids=good.ids.short()), "BAD_ARGUMENT", "rank 1: .*topk_ids is torch.int16"),
            (good._replace(ids=good.ids.tolist()), "BAD_ARGUMENT", "rank 1: .*topk_ids is list"),
            (good._replace(weights=good.weights.to("meta")), "BAD_ARGUMENT", "rank 1: "),
            (good._replace(ids=good.ids + 8), "BAD_EXPERT_ID", "rank 1: "),
        ]
        for options in FORMS:
            for bad, code, text in mistakes:
                given = bad if group.rank == 1 else good
                error = rejected(group, lambda g=given, o=options: group.dispatch(*g, **o), code, text)
                assert error.details["rank"] == 1


@pytest.mark.parametrize("device", DEVICES)
def test_one_ranks_bad_dispatch_is_rejected_on_all(three_ranks, device):
    three_ranks.run(bad_dispatches, device)


def bad_combines(device):
    with open_group(device, ISLAND) as group:
        for options in FORMS[:3]:
            for spoil, text in [(torch.Tensor.double, "outputs is torch.float64"), (torch.Tensor.tolist, "is list")]:
                batch = group.dispatch(*inputs(device, 4), **options)
                outputs = spoil(batch.rows) if group.rank == 2 else batch.rows
                rejected(group, lambda o=outputs, b=batch: group.combine(o, b), "BAD_ARGUMENT", f"rank 2: .*{text}")
        batches = [group.dispatch(*inputs(device, 4)) for _ in range(2)]
        batch = batches[group.rank % 2]
        rejected(group, lambda: group.combine(batch.rows, batch), "HANDLES_DIFFER", "rank 1")


@pytest.mark.parametrize("device", DEVICES)
def test_one_ranks_bad_combine_is_rejected_on_all(three_ranks, device):
    three_ranks.run(bad_combines, device)


def limits():
    with open_group("cpu", ISLAND) as group:
        given = inputs("cpu", MAX_TOKENS + group.rank // 2)
        error = rejected(group, lambda: group.dispatch(*given, views=True), "TOO_MANY_TOKENS", "rank 2")
        assert error.details == {"rank": 2, "tokens": MAX_TOKENS + 1, "maxTokens": MAX_TOKENS}
        x, ids, _ = inputs("cpu", 4)
        error = rejected(group, lambda: group.dispatch(x, ids * 0, max_rows=11), "OVER_CAPACITY", "rank 0")
        again = pickle.loads(pickle.dumps(error))
        assert (again.code, again.details) == ("OVER_CAPACITY", {"rank": 0, "rows": 12, "capacity": 11})

        rows = 1 << 50 if group.rank == 0 else 60
        with pytest.raises(RuntimeError, match="allocate" if group.rank == 0 else "rank 0"):
            group.dispatch(x, ids, max_rows=rows)
        assert group.dispatch(x, ids * 0).row_count() == (12 if group.rank == 0 else 0)


def test_errors_have_codes_and_numbers(three_ranks):
    three_ranks.run(limits)


def lost_gradients():
    with open_group("cpu", ISLAND) as group:
        x, ids, weights = inputs("cpu", 4)
        trained = x.clone().requires_grad_(group.rank == 1)
        rejected(group, lambda: group.dispatch(trained, ids, views=True), "BAD_ARGUMENT", "views have no gradient")
        rejected(group, lambda: group.dispatch(trained, ids, cast="fp8"), "BAD_ARGUMENT", "rows have no gradient")
        batch = group.dispatch(trained, ids, layout="expert")
        rejected(group, lambda: group.combine(batch.rows, batch, weights=weights), "BAD_ARGUMENT", "have no gradient")
        with torch.no_grad():
            assert group.dispatch(trained, ids, views=True).row_count() > 0


def test_no_gradient_is_lost_silently(three_ranks):
    three_ranks.run(lost_gradients)


def local_mistakes():
    for keywords, text in [
        ({"top_k": 0}, "top_k is 0"),
        ({"experts": 2**32 + 8}, "experts is 4294967304"),
        ({"hidden": 64.0}, "hidden is 64.0"),
        ({"dtype": torch.float64}, "torch.float64"),
        ({"layouts": ["experts"]}, "'experts'; use one of 'token'"),
    ]:
        with pytest.raises(ep4j.BadConfigError, match=text):
            open_group("cpu", {}, **keywords)
    with pytest.raises(ep4j.BadConfigError, match="timeuot"):
        open_group("cpu", {"timeuot": "1s"})

    with open_group("cpu", {}) as group, open_group("cpu", {}) as other:
        given = inputs("cpu", 4)
        with pytest.raises(ep4j.BadConfigError, match="layout is 'rank'"):
            group.dispatch(*given, layout="rank")
        for views in (False, True):
            with pytest.raises(ep4j.BadConfigError, match="must be integers"):
                group.dispatch(*given, expert_alignment=4.0, views=views)
        with pytest.raises(ep4j.BadCallError, match="no lane 1"):
            group.dispatch(*given, lane=1)
        with pytest.raises(ep4j.BadCallError, match="another group"):
            group.dispatch(*given, layer=other.new_layer(2, 1, HIDDEN))

        replaced, batch = group.dispatch(*given, views=True), group.dispatch(*given, views=True)
        with pytest.raises(ep4j.StateError, match="replaced"):
            group.combine(replaced.rows, replaced)
        assert_close(group.combine(batch.rows, batch), given.x)
        with pytest.raises(ep4j.StateError, match="combined already"):
            group.combine(batch.rows, batch)

        assert copy.deepcopy({"group": group})["group"] is group
        with pytest.raises(TypeError, match="cannot be pickled"):
            pickle.dumps(group)
        batch = group.dispatch(given.x.requires_grad_(), given.ids)
        result = group.combine(batch.rows, batch)
    group.close()
    for call in (result.sum().backward, group.check, group.load, group.barrier):
        with pytest.raises(ep4j.StateError, match="is closed"):
            call()


def test_local_mistakes_name_their_cause(one_rank):
    one_rank.run(local_mistakes)


def failed_opens():
    rank = dist.get_rank()
    with pytest.raises(ep4j.SetupError, match="hidden"):
        open_group("cpu", ISLAND, hidden=HIDDEN + rank // 2)
    with pytest.raises(ep4j.EpError, match="timeuot"):
        open_group("cpu", {"timeuot": "1s"} if rank == 1 else {})
    with pytest.raises(ep4j.EpError, match=r"hidden is 6\.5"):
        open_group("cpu", {}, hidden=6.5 if rank == 1 else 6)
    if rank != 2:
        with pytest.raises(ep4j.SetupError, match=r"ranks \[2\] of the process group did not take part within 1 s"):
            open_group("cpu", {"rendezvous.timeout": "1s"}, name="without rank 2")
    open_group("cpu", ISLAND).close()


def test_a_failed_open_fails_on_every_rank(three_ranks):
    three_ranks.run(failed_opens)


def survive():
    group = open_group("cpu", ISLAND, spare_slots=4)
    group.dispatch(*inputs("cpu", 4))
    dist.barrier()
    if group.rank == 1:
        time.sleep(0.1)
        os._exit(1)
    with pytest.raises(ep4j.GroupFailedError, match="rank 1") as raised:
        group.dispatch(*inputs("cpu", 4))
    assert (raised.value.kind, raised.value.culprits) == ("DIED", (1,))

    shrunk = group.shrink()
    assert (shrunk.new_ranks, shrunk.lost_experts) == ({0: 0, 2: 1}, [3, 4, 5])
    with shrunk.group as group:
        rebalance = group.rebalance([1] * 8)
        assert rebalance.missing_experts == [3, 4, 5]
        group.set_placement(rebalance.placement)
        given, all_matrices = inputs("cpu", 4), matrices("cpu")
        result = moe(group, *given, all_matrices[group.placement()[group.rank]], layout="expert")
        assert_close(result, dense(*given, all_matrices))


def test_survivors_name_a_dead_rank_and_shrink(three_ranks):
    three_ranks.run(survive, dying=[1])
