"""Opening a group, its reports, placement, collectives and channels."""

import threading
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from layers import assert_close, dense, inputs, matrices, moe, open_group
from ranks import CLUSTERS, DEVICES, ISLAND

import ep4j


def reports():
    config = {"simulate": {"hosts": (2, 1)}, "timeout": timedelta(seconds=7), "proxy.transport": "tcp"}
    with ep4j.ExpertGroup(experts=8, top_k=3, hidden=64, max_tokens=4, device="cpu", config=config) as group:
        assert (group.rank, group.ranks, group.device) == (dist.get_rank(), 3, torch.device("cpu"))
        assert (group.first_expert, group.local_experts) == [(0, 3), (3, 3), (6, 2)][group.rank]
        assert (group.plan.path, group.plan.islands, group.plan.hosts) == ("low-latency", ((0, 1), (2,)), 2)
        assert "tcp" in str(group.plan)
        assert group.timeout == 7
        group.timeout = 9.5
        assert group.timeout == 9.5
        group.dispatch(*inputs("cpu", 4, dtype=torch.bfloat16))
        sent = [metric for metric in group.metrics() if metric.name == "ep4j.link.bytes"]
        assert sum(metric.value for metric in sent) > 0
        assert all(metric.cumulative and metric.tags["rank"] == str(group.rank) for metric in sent)


def test_a_group_reports_its_plan_and_metrics(three_ranks):
    three_ranks.run(reports)


def subgroup():
    members = dist.new_group([0, 2])
    if dist.get_rank() == 1:
        with pytest.raises(ep4j.SetupError, match="not in process_group"):
            ep4j.ExpertGroup(process_group=members, device="cpu")
        with ep4j.ExpertGroup(device="cpu", config={"ranks": 1}) as alone:
            return alone.all_gather(torch.tensor([1])).tolist()
    with ep4j.ExpertGroup(process_group=members, device="cpu") as group:
        assert group.rank == dist.get_rank() // 2
        return group.all_gather(torch.tensor([dist.get_rank()])).tolist()


def test_a_process_group_chooses_the_ranks(three_ranks):
    assert three_ranks.run(subgroup) == [[0, 2], [1], [0, 2]]


def rebalancing(device, config):
    with open_group(device, config, spare_slots=4) as group:
        x, ids, weights = inputs(device, 16, experts=3)
        group.dispatch(x, ids, weights)
        group.check()
        assert sum(group.load()[:3]) == 3 * (16 * 3 - 1)

        all_matrices, mine = matrices(device), group.placement()[group.rank]
        slots = torch.nn.Parameter(all_matrices.new_zeros(group.local_experts, 64, 64))
        slots.data[: len(mine)] = all_matrices[mine]
        rebalance = group.rebalance(group.load())
        assert rebalance.transfers
        group.move_experts(rebalance.transfers, slots)
        group.set_placement(rebalance.placement)
        assert group.placement() == rebalance.placement
        assert group.dispatch(x, ids, layout="expert").row_count() < 100
        assert_close(moe(group, x, ids, weights, slots, layout="expert"), dense(x, ids, weights, all_matrices))


@pytest.mark.parametrize("config", CLUSTERS)
@pytest.mark.parametrize("device", DEVICES)
def test_rebalancing_moves_the_weights(three_ranks, device, config):
    three_ranks.run(rebalancing, device, config)


def collectives(device, config):
    with ep4j.ExpertGroup(device=device, config=config, channel_bytes=1024) as group:
        rank = group.rank
        base = torch.arange(24.0, device=device).view(6, 4)
        assert torch.equal(group.all_reduce((base + rank).T), (3 * base + 3).T)
        assert group.all_reduce(torch.tensor(rank, device=device), "max").item() == 2
        assert torch.equal(group.all_gather(base + rank), torch.cat([base + r for r in range(3)]))
        assert torch.equal(group.all_gather(base[:rank].double(), [0, 1, 2]), base[[0, 0, 1]].double())
        assert torch.equal(group.reduce_scatter(base), 3 * base[2 * rank : 2 * rank + 2])
        assert torch.equal(group.reduce_scatter(base, [1, 0, 5]), 3 * base.split([1, 0, 5])[rank])
        parts = [(base + r).split(2)[rank] for r in range(3)]
        assert torch.equal(group.all_to_all(base + rank), torch.cat(parts))
        counts = [[1, 2, 3], [6, 0, 0], [0, 3, 3]]
        parts = [(base + r).split(counts[r])[rank] for r in range(3)]
        assert torch.equal(group.all_to_all(base + rank, counts), torch.cat(parts))
        with pytest.raises(ep4j.BadCallError, match="rank 1"):
            group.all_reduce(base.double() if rank == 1 else base)
            group.check()

        window = group.window()
        window[:16] = rank + 1
        group.barrier()
        to_next, from_previous = group.channel((rank + 1) % 3), group.channel((rank - 1) % 3)
        to_next.put(512, 0, 16)
        to_next.signal()
        from_previous.wait()
        to_next.flush()
        assert window[512:528].tolist() == [from_previous.peer + 1] * 16


@pytest.mark.parametrize("config", CLUSTERS)
@pytest.mark.parametrize("device", DEVICES)
def test_collectives_and_channels(three_ranks, device, config):
    three_ranks.run(collectives, device, config)


def aborted():
    with open_group("cpu", ISLAND) as group:
        if group.rank == 2:
            threading.Timer(0.2, group.abort, ["the job was cancelled"]).start()
            with pytest.raises(ep4j.GroupFailedError, match="the job was cancelled"):
                group.dispatch(*inputs("cpu", 4))
        dist.barrier()
        if group.rank != 2:
            with pytest.raises(ep4j.GroupFailedError, match="rank 2") as raised:
                moe(group, *inputs("cpu", 4), matrices("cpu")[:3])
            assert (raised.value.kind, raised.value.culprits) == ("CLOSED", (2,))


def test_abort_ends_a_wait_and_the_other_ranks_name_it(three_ranks):
    three_ranks.run(aborted)
