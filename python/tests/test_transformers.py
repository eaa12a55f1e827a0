"""A parallelized Transformers model computes what the whole model does."""

import copy

import pytest
import torch
import torch.distributed as dist
from models import (
    MODELS,
    assert_close,
    assert_same_gradients,
    assert_same_logits,
    assert_same_tokens,
    build,
    loss,
    own_experts,
    parallel_copy,
    prompt,
)
from ranks import CLUSTERS, DEVICES, ISLAND, needs_gpu
from torch.nn.parallel import DistributedDataParallel

import ep4j
import ep4j.transformers


def match_whole_model(name, config, device="cpu", **settings):
    whole = build(name, device, **settings)
    # Rank 0's prompts are longer than max_tokens.
    with parallel_copy(whole, config, max_tokens=8) as model:
        for key, parameter in ep4j.transformers.expert_parameters(model).items():
            assert torch.equal(parameter, own_experts(whole.get_parameter(key)))
            assert parameter.untyped_storage().nbytes() == parameter.nbytes
        assert_same_logits(model, whole)
        assert_same_tokens(model, whole)
        assert_same_gradients(model.train(), whole)


@pytest.mark.parametrize("config", CLUSTERS)
@pytest.mark.parametrize("name", MODELS)
def test_logits_tokens_and_gradients_match(three_ranks, name, config):
    three_ranks.run(match_whole_model, name, config)


@needs_gpu
@pytest.mark.parametrize("config", CLUSTERS)
def test_logits_tokens_and_gradients_match_on_a_gpu(three_ranks, config):
    three_ranks.run(match_whole_model, "qwen3_moe", config, "cuda")


def test_fewer_experts_than_ranks(three_ranks):
    three_ranks.run(match_whole_model, "mixtral", ISLAND, num_local_experts=2)


def test_experts_of_a_size_that_grouped_mm_refuses(three_ranks):
    three_ranks.run(match_whole_model, "qwen3_moe", ISLAND, moe_intermediate_size=7)


def match_in_16_bits(name, device, dtype, autocast):
    # With one layer, rounding in the experts cannot change the choices of a later router.
    whole = build(name, device, torch.float32 if autocast else dtype, num_hidden_layers=1)

    def cast_loss(model, tokens):
        with torch.autocast(device, dtype, enabled=autocast):
            return loss(model, tokens)

    with parallel_copy(whole, ISLAND) as model:
        with torch.autocast(device, dtype, enabled=autocast):
            assert_same_logits(model, whole, 0.03)
            assert model.generate(prompt(device), max_new_tokens=2).shape[1] == prompt().shape[1] + 2
        assert_same_gradients(model, whole, 0.1, cast_loss)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("qwen3_moe", torch.bfloat16), ("gpt_oss", torch.bfloat16), ("qwen3_moe", torch.float16)],
)
def test_16_bit_models(three_ranks, name, device, dtype):
    three_ranks.run(match_in_16_bits, name, device, dtype, autocast=False)


def test_autocast(three_ranks):
    three_ranks.run(match_in_16_bits, "qwen3_moe", "cpu", torch.bfloat16, autocast=True)


def exchange_with_idle_ranks(device):
    whole = build("qwen3_moe", device, torch.bfloat16)
    with parallel_copy(whole, ISLAND) as model:
        experts, all_experts = model.model.layers[0].mlp.experts, whole.model.layers[0].mlp.experts
        # Only rank 0 has tokens. Rank 1 gets rows for one of its three experts, and rank 2 gets none.
        x = torch.randn(5, 32).to(device, torch.bfloat16).requires_grad_()
        weights = torch.rand(5, 2).to(device, torch.bfloat16).requires_grad_()
        ids = torch.tensor([[0, 4], [2, 0], [0, 2], [2, 0], [0, 2]], device=device)
        expected = all_experts(x, ids, weights)
        expected_gradients = torch.autograd.grad(expected.square().sum(), [x, weights, *all_experts.parameters()])

        mine = slice(5 if dist.get_rank() == 0 else 0)
        result = experts(x[mine], ids[mine], weights[mine])
        gradients = torch.autograd.grad(result.square().sum(), [x, weights, *experts.parameters()])
        assert_close(result, expected[mine], 0.03)
        for actual, wanted in zip(gradients[:2], expected_gradients[:2], strict=True):
            assert_close(actual[mine], wanted[mine], 0.03)
        for actual, wanted in zip(gradients[2:], expected_gradients[2:], strict=True):
            assert_close(actual, own_experts(wanted), 0.03)


@pytest.mark.parametrize("device", DEVICES)
def test_ranks_without_tokens_or_rows(three_ranks, device):
    three_ranks.run(exchange_with_idle_ranks, device)


def generate_unevenly():
    whole, rank = build("qwen3_moe"), dist.get_rank()
    with parallel_copy(whole, ISLAND) as model:
        # Each rank decodes in another way. Rank 1 stops at its second token.
        second = whole.generate(prompt(rank=1), max_new_tokens=2)[0, -1].item()
        settings = [{"num_beams": 2}, {"eos_token_id": second}, {"cache_implementation": "static"}][rank]
        assert_same_tokens(model, whole, **settings)

        with ep4j.transformers.join(model):
            for _ in range(rank):
                assert_same_tokens(model, whole)
                assert not model(prompt()).logits.requires_grad
                assert_same_logits(model, whole)

        # A pass may leave out layers.
        with ep4j.transformers.join(model):
            x = torch.randn(1, 3, 32)
            for layer in ([1, 1], [0], [1, 0, 1])[rank]:
                assert_close(model.model.layers[layer].mlp(x), whole.model.layers[layer].mlp(x))

        if rank == 1:
            with pytest.raises(IndexError):
                model.generate(torch.tensor([[10**6]]), max_new_tokens=2)
        else:
            assert_same_tokens(model, whole)

        # Transformers does this itself when it decodes on a GPU.
        model.set_experts_implementation("batched_mm")
        assert_same_logits(model, whole)


def test_ranks_generate_independently(three_ranks):
    three_ranks.run(generate_unevenly)


def train_in_other_ways(name, experts):
    whole = build(name, num_local_experts=experts).train()
    with parallel_copy(whole, ISLAND) as model:
        for reentrant in (False, True):
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
            assert_same_gradients(model, whole)
        model.gradient_checkpointing_disable()
        model.disable_input_require_grads()

        for only_experts in (True, False):
            for each in (model, whole):
                for key, parameter in each.named_parameters():
                    parameter.requires_grad_((".experts." in key) == only_experts)
            assert_same_gradients(model, whole)


@pytest.mark.parametrize(("name", "experts"), [("mixtral", 2), ("gpt_oss", 7)])
def test_checkpointing_and_frozen_parameters(three_ranks, name, experts):
    three_ranks.run(train_in_other_ways, name, experts)


def train_with_ddp():
    whole = build("gpt_oss").train()
    with parallel_copy(whole, ISLAND, average_gradients=True) as model:
        wrapped = DistributedDataParallel(model)
        optimizer = torch.optim.SGD([*model.parameters(), *whole.parameters()], lr=0.5)
        for _ in range(2):
            optimizer.zero_grad()
            loss(wrapped, prompt()).backward()
            (sum(loss(whole, prompt(rank=rank)) for rank in range(3)) / 3).backward()
            norm = ep4j.transformers.clip_grad_norm_(wrapped, 1.0)
            assert norm > 1
            assert_close(norm, torch.nn.utils.clip_grad_norm_(whole.parameters(), 1.0))
            optimizer.step()
        experts = ep4j.transformers.expert_parameters(model)
        for name, expected in whole.named_parameters():
            assert_close(model.get_parameter(name), own_experts(expected) if name in experts else expected, 1e-5, name)


def test_ddp_trains_as_one_process_does(three_ranks):
    three_ranks.run(train_with_ddp)


def misuse_ddp():
    with parallel_copy(build("qwen3_moe", num_experts=6), ISLAND) as model:
        with pytest.raises(ep4j.StateError, match="average_gradients=True"):
            DistributedDataParallel(model)(prompt())
        with pytest.raises(ep4j.StateError, match="treats the experts as replicas"):
            DistributedDataParallel(torch.nn.Sequential(model))(prompt())


def test_ddp_that_would_train_wrongly_is_refused(three_ranks):
    three_ranks.run(misuse_ddp)


def misuse_parallelized_model():
    whole = build("qwen3_moe")
    with parallel_copy(whole, ISLAND) as model:
        for again in (model, model.model):
            with pytest.raises(ep4j.BadConfigError, match="already spread"):
                ep4j.transformers.parallelize(again)
        with pytest.raises(ep4j.StateError, match="cannot be copied"):
            copy.deepcopy(model)
        with pytest.raises(ep4j.StateError, match="Convert the model before"):
            model.double().generate(prompt(), max_new_tokens=1)
        assert_same_logits(model.float(), whole)
    with pytest.raises(ep4j.StateError, match="closed"):
        model(prompt())


def test_misuse_leaves_the_model_usable(three_ranks):
    three_ranks.run(misuse_parallelized_model)


def fail_in_one_ranks_experts():
    def run_out_of_memory(*_):
        raise torch.OutOfMemoryError("no room for the activations")

    error = torch.OutOfMemoryError if dist.get_rank() == 1 else ep4j.GroupFailedError
    with pytest.raises(error, match="no room for the activations"), parallel_copy(build("qwen3_moe"), ISLAND) as model:
        if dist.get_rank() == 1:
            model.model.layers[1].mlp.experts.act_fn.register_forward_hook(run_out_of_memory)
        model.generate(prompt(), max_new_tokens=2)


def test_every_rank_learns_why_one_ranks_experts_failed(three_ranks):
    three_ranks.run(fail_in_one_ranks_experts)


def first_experts(model):
    return model.model.layers[0].mlp.experts


def with_fp8_experts():
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import replace_with_fp8_linear

    config = FineGrainedFP8Config(weight_block_size=(16, 16))
    return replace_with_fp8_linear(build("qwen3_moe"), ["lm_head"], config, pre_quantized=True)


def changed(change):
    model = build("qwen3_moe")
    change(first_experts(model))
    return model


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: build("llama"), {}, "none of its modules uses Transformers' experts registry"),
        (lambda: build("llama4_text", intermediate_size_mlp=16), {}, "none of its modules uses"),
        (with_fp8_experts, {}, "load them dequantized"),
        (lambda: changed(lambda experts: experts.to(torch.float8_e4m3fn)), {}, "neither quantized nor sharded"),
        (lambda: changed(lambda experts: experts.register_buffer("scales", torch.ones(8))), {}, "holds .*scales"),
        (lambda: changed(lambda experts: setattr(experts, "forward", print)), {}, "replaced the forward method"),
        (lambda: changed(lambda experts: experts.half()), {}, "one dtype and one device"),
        (lambda: build("qwen3_moe", "meta"), {}, "ep4j.transformers.from_pretrained"),
        (lambda: build("qwen3_moe"), {"hidden": 64}, "the model decides hidden"),
    ],
)
def test_models_that_cannot_be_served(make, options, message):
    model = make()
    before = dict(model.named_parameters())
    with pytest.raises(ep4j.BadConfigError, match=message):
        ep4j.transformers.parallelize(model, **options)
    assert all(model.get_parameter(name) is parameter for name, parameter in before.items())
    with pytest.raises(ep4j.StateError, match="has not been parallelized"):
        ep4j.transformers.join(model)
