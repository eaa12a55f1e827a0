"""Small random Transformers models, and comparisons of a parallelized model with a whole one."""

import contextlib
import copy

import torch
import torch.distributed as dist
from transformers import AutoConfig, AutoModelForCausalLM

import ep4j.transformers

VOCABULARY = 259
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_experts_per_tok": 2,
    # With the usual small weights, the experts would hardly affect the logits.
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
# Three ranks divide none of these numbers of experts.
MODELS = {
    "qwen3_moe": {"num_experts": 8, "moe_intermediate_size": 16},
    "mixtral": {"num_local_experts": 5},
    "deepseek_v3": {
        "n_routed_experts": 16,
        "num_experts_per_tok": 4,
        "n_group": 4,
        "topk_group": 2,
        "moe_intermediate_size": 16,
        "num_hidden_layers": 3,
        "first_k_dense_replace": 1,
        "q_lora_rank": 16,
        "kv_lora_rank": 16,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 8,
        "v_head_dim": 16,
    },
    "gpt_oss": {"num_local_experts": 7, "head_dim": 16, "sliding_window": 4},
}
# The shape of each of three ranks' prompts.
PROMPTS = ((2, 11), (1, 1), (1, 5))


def build(name, device="cpu", dtype=torch.float32, **settings):
    """Returns the same model on every rank."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(name, **COMMON | MODELS.get(name, {}) | settings)
    model = AutoModelForCausalLM.from_config(config, experts_implementation="eager", attn_implementation="eager")
    for key, parameter in model.named_parameters():
        if key.endswith("proj_bias"):
            torch.nn.init.normal_(parameter, std=0.2)
    return model.to(device, dtype).eval()


@contextlib.contextmanager
def parallel_copy(whole, config, **options):
    model = ep4j.transformers.parallelize(copy.deepcopy(whole), config=config, **options)
    with model.expert_group as group:
        assert len(group.plan.islands) == len(config.get("simulate.hosts", [0]))
        yield model


def prompt(device="cpu", rank=None):
    rank = dist.get_rank() if rank is None else rank
    return torch.randint(3, VOCABULARY, PROMPTS[rank], generator=torch.Generator().manual_seed(rank)).to(device)


def own_experts(whole):
    """Returns this rank's range of a tensor whose first dimension is the expert."""
    return whole.tensor_split(dist.get_world_size())[dist.get_rank()]


def loss(model, tokens):
    logits = model(tokens, use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), tokens.flatten())


def assert_close(actual, expected, tolerance=1e-4, name=""):
    """The tolerance is relative to the norm of the whole tensor."""
    assert actual.shape == expected.shape, name
    error, norm = (actual.float() - expected.float()).norm().item(), expected.float().norm().item()
    assert error <= tolerance * norm + 1e-6, f"{name} is off by {error}, and its norm is {norm}"


def assert_same_logits(model, whole, tolerance=1e-4):
    tokens = prompt(whole.device)
    with torch.no_grad():
        assert_close(model(tokens).logits, whole(tokens).logits, tolerance)


def assert_same_tokens(model, whole, **settings):
    """Each rank finishes at another step."""
    settings = {"max_new_tokens": (3, 6, 1)[dist.get_rank()], "do_sample": False} | settings
    tokens = prompt(whole.device)
    assert model.generate(tokens, **settings).tolist() == whole.generate(tokens, **settings).tolist()


def assert_same_gradients(model, whole, tolerance=1e-4, loss=loss):
    """An expert's gradient comes from all ranks' losses, and any other gradient from this rank's loss."""
    model.zero_grad()
    loss(model, prompt(whole.device)).backward()
    trained = {name: parameter for name, parameter in whole.named_parameters() if parameter.requires_grad}
    by_rank = [
        torch.autograd.grad(loss(whole, prompt(whole.device, rank)), trained.values(), materialize_grads=True)
        for rank in range(dist.get_world_size())
    ]
    experts = ep4j.transformers.expert_parameters(model)
    assert experts
    for name, *gradients in zip(trained, *by_rank, strict=True):
        expected = own_experts(sum(gradients)) if name in experts else gradients[dist.get_rank()]
        actual = model.get_parameter(name).grad
        assert_close(torch.zeros_like(expected) if actual is None else actual, expected, tolerance, name)
