"""torch.compile with fullgraph=True, and CUDA graphs and streams."""

import functools

import pytest
import torch
from layers import (
    DECODE,
    HIDDEN,
    MAX_TOKENS,
    assert_close,
    dense,
    inputs,
    local,
    matrices,
    moe,
    open_group,
    run_experts,
)
from ranks import CLUSTERS, DEVICES, ISLAND, needs_gpu
from test_autograd import check_gradients


def compiled(function, backend, **keywords):
    torch._dynamo.reset()
    return torch.compile(function, backend=backend, fullgraph=True, **keywords)


def training(device):
    with open_group(device, ISLAND) as group:
        for options in ({"layout": "expert"}, {"layout": "token", "max_rows": 40}):
            layer = compiled(functools.partial(moe, group, **options), "aot_eager")
            check_gradients(group, layer, tokens=(MAX_TOKENS, 3, 5))


@pytest.mark.parametrize("device", DEVICES)
def test_compiled_gradients_match(three_ranks, device):
    three_ranks.run(training, device)


def two_layers(group, layers, x, ids, weights, local_matrices):
    x = moe(group, x, ids, weights, local_matrices, layout="masked", views=True, layer=layers[0])
    pending = group.send_dispatch(x, ids, weights, layout="masked", layer=layers[1])
    shared = x * 2
    batch = pending.receive()
    result = group.send_combine(run_experts(batch, local_matrices), batch, bias=shared).receive()
    return result, group.all_gather(group.all_reduce(result.sum().view(1)))


def views(device, backend):
    with open_group(device, ISLAND, **DECODE) as group:
        layers = [group.new_layer(8, 3, HIDDEN) for _ in range(2)]
        model, all_matrices = compiled(two_layers, backend, dynamic=True), matrices(device)
        results = []
        for seed, tokens in enumerate([5, 5, 7]):
            x, ids, weights = inputs(device, tokens, seed=seed)
            middle = dense(x, ids, weights, all_matrices)
            expected = dense(middle, ids, weights, all_matrices) + 2 * middle
            results.append((*model(group, layers, x, ids, weights, local(group, all_matrices)), expected))
        # The results are checked last, in case the compiler has put one of them in the window.
        for result, totals, expected in results:
            assert_close(result, expected)
            assert_close(totals, group.all_reduce(expected.sum().view(1)).expand(group.ranks))


def test_views_compile_with_a_backend_that_copies_them(three_ranks):
    three_ranks.run(views, "cpu", "aot_eager")


def test_views_compile_with_inductor(one_rank):
    one_rank.run(views, "cpu", "inductor", seconds=400)


def decode_layer(group, x, ids, weights, local_matrices, **options):
    batch = group.dispatch(x, ids, weights, layout="expert", **options)
    return group.combine(torch._grouped_mm(batch.rows, local_matrices, offs=batch.expert_ends).tanh(), batch)


def decode_steps(group, make_step):
    """Gives the layer's arguments to make_step, and checks the step that it returns while those arguments change."""
    all_matrices = matrices(group.device, dtype=torch.bfloat16)
    given = inputs(group.device, 8, dtype=torch.bfloat16)
    step = make_step(*given, local(group, all_matrices))
    for seed in range(1, 4):
        for tensor, fresh in zip(given, inputs(group.device, 8, seed=seed, dtype=torch.bfloat16), strict=True):
            tensor.copy_(fresh)
        assert_close(step(), dense(given.x.float(), given.ids, given.weights, all_matrices.float()))


def captured(function):
    def make_step(*arguments):
        function(*arguments)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = function(*arguments)
        return lambda: (graph.replay(), result)[1]

    return make_step


def graphs(config):
    with open_group("cuda", config, dtype=torch.bfloat16, **DECODE) as group:
        for options in ({"views": True, "protocol": "low_latency"}, {"views": True}, {"max_rows": 80}):
            decode_steps(group, captured(functools.partial(decode_layer, group, **options)))


@needs_gpu
@pytest.mark.parametrize("config", CLUSTERS)
def test_a_decode_layer_replays_from_a_graph(three_ranks, config):
    three_ranks.run(graphs, config)


def compiled_decode(device, backend):
    with open_group(device, ISLAND, dtype=torch.bfloat16, **DECODE) as group:
        layer = compiled(functools.partial(decode_layer, group, views=True, protocol="low_latency"), backend)
        decode_steps(group, lambda *arguments: lambda: layer(*arguments))
        if device == "cuda":
            decode_steps(group, captured(layer))


@pytest.mark.parametrize("device", DEVICES)
def test_a_decode_layer_compiles(three_ranks, device):
    three_ranks.run(compiled_decode, device, "inductor" if device == "cuda" else "aot_eager")


def slow_streams():
    def slowly(source):
        """Returns a tensor that gets its values only after about 30 ms of the current stream."""
        late = torch.zeros_like(source)
        torch.cuda.synchronize()
        torch.cuda._sleep(60_000_000)
        return late.copy_(source)

    with open_group("cuda", ISLAND, **DECODE) as group:
        all_matrices = matrices("cuda")
        mine, first, second = local(group, all_matrices), torch.cuda.Stream(), torch.cuda.Stream()
        forms = [{}, {"max_rows": 60}, {"views": True}, {"layout": "masked", "views": True}]
        for seed, (options, stream) in enumerate((o, s) for o in forms for s in (first, torch.cuda.default_stream())):
            x, ids, weights = inputs("cuda", 8, seed=seed)
            with torch.cuda.stream(stream):
                batch = group.dispatch(slowly(x), ids, weights, **options)
                result = group.combine(slowly(run_experts(batch, mine)), batch).cpu()
            assert_close(result, dense(x, ids, weights, all_matrices).cpu())

        # The receive half is on another stream than the send half, and must still follow it.
        x, ids, weights = inputs("cuda", 8, seed=99)
        with torch.cuda.stream(first):
            pending = group.send_dispatch(slowly(x), ids, weights, layout="masked")
        with torch.cuda.stream(second):
            batch = pending.receive()
            result = group.combine(run_experts(batch, mine), batch).cpu()
        assert_close(result, dense(x, ids, weights, all_matrices).cpu())


@needs_gpu
def test_calls_follow_slow_work_on_the_callers_stream(three_ranks):
    three_ranks.run(slow_streams)
