"""Loading and saving a Transformers model of which each rank holds a part."""

import contextlib
import ctypes
import gc
import io
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from models import MODELS, assert_same_logits, assert_same_tokens, build, own_experts, parallel_copy
from ranks import GPU, ISLAND
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, ByT5Tokenizer, Mxfp4Config

import ep4j
import ep4j.transformers

EXAMPLE = Path(__file__).parents[2] / "examples/python/generate.py"


def load(folder, device="cpu", **keywords):
    return ep4j.transformers.from_pretrained(
        folder, device=device, options={"config": ISLAND, "max_tokens": 16}, **keywords
    )


def assert_holds_its_part(model, whole):
    experts = ep4j.transformers.expert_parameters(model)
    assert type(model) is type(whole) and experts
    for name, expected in whole.named_parameters():
        actual = model.get_parameter(name)
        assert actual.dtype == expected.dtype, name
        assert torch.equal(actual, own_experts(expected) if name in experts else expected), name


def load_change_and_save(name, device, settings, folder):
    whole = build(name, device, **settings)
    model, report = load(folder / "before", device, output_loading_info=True)
    with model.expert_group:
        assert not any(report.values())
        assert_holds_its_part(model, whole)
        assert_same_tokens(model, whole)
        for parameter in (*model.parameters(), *whole.parameters()):
            parameter.data.mul_(2)
        model.save_pretrained(folder / "after")

    saved = AutoModelForCausalLM.from_pretrained(folder / "after").to(device)
    torch.testing.assert_close(saved.state_dict(), whole.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "device", "settings"),
    [
        *(pytest.param(name, "cpu", {}, id=name) for name in MODELS),
        pytest.param("mixtral", "cpu", {"num_local_experts": 2}, id="fewer experts than ranks"),
        pytest.param("mixtral", "cuda", {}, id="cuda", marks=GPU),
    ],
)
def test_load_and_save(three_ranks, tmp_path, name, device, settings):
    build(name, **settings).save_pretrained(tmp_path / "before", max_shard_size="50KB")
    three_ranks.run(load_change_and_save, name, device, settings, tmp_path)


def peak_growth(folder):
    """Returns by how many bytes loading raises the resident memory at most, counting the pages of mapped files."""

    def status(field):
        return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    # The first load brings in code. Memory that is free but resident would hide an allocation.
    load(folder / "small").expert_group.close()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    model = load(folder / "large")
    with model.expert_group:
        own = sum(parameter.nbytes for parameter in ep4j.transformers.expert_parameters(model).values())
        return status("VmHWM") - before, own


@pytest.mark.parametrize("name", ["mixtral", "gpt_oss"], ids=["a tensor for each expert", "one tensor for all"])
def test_loading_never_holds_other_ranks_experts(three_ranks, tmp_path, name):
    build(name).save_pretrained(tmp_path / "small")
    build(name, num_local_experts=4, intermediate_size=2**15, num_hidden_layers=4).save_pretrained(tmp_path / "large")
    results = three_ranks.run(peak_growth, tmp_path)
    everything = sum(own for _, own in results)
    for growth, own in results:
        # A rank's own experts count twice: in the mapped file, and in the model.
        assert own < growth < 2 * own + everything / 3


def load_dequantized(folder):
    keywords = {"quantization_config": Mxfp4Config(dequantize=True), "dtype": torch.bfloat16}
    model = load(folder, **keywords)
    with model.expert_group:
        assert_holds_its_part(model, AutoModelForCausalLM.from_pretrained(folder, **keywords))


def test_mxfp4_checkpoint_loads_dequantized(three_ranks, tmp_path):
    whole = build("gpt_oss", dtype=torch.bfloat16, intermediate_size=64)
    tensors = whole.state_dict()
    for key in [key for key in tensors if re.search(r"experts\.\w+_proj$", key)]:
        experts, inputs, outputs = tensors.pop(key).shape
        tensors[f"{key}_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        tensors[f"{key}_scales"] = torch.randint(120, 126, (experts, outputs, inputs // 32), dtype=torch.uint8)
    save_file(tensors, tmp_path / "model.safetensors")
    whole.config.quantization_config = {"quant_method": "mxfp4"}
    whole.config.save_pretrained(tmp_path)
    three_ranks.run(load_dequantized, tmp_path)


def fail_to_load_and_save(folder):
    with pytest.raises(ep4j.BadConfigError, match="leave out device_map"):
        load(folder, device_map="auto")
    with pytest.raises(ep4j.BadConfigError, match="has 8 experts, but the checkpoint has 7 tensors"):
        load(folder)

    whole = build("qwen3_moe")
    with parallel_copy(whole, ISLAND) as model:
        error, message = (OSError, "config.json") if dist.get_rank() == 0 else (ep4j.EpError, "rank 0 could not save")
        with pytest.raises(error, match=message):
            model.save_pretrained(folder / "config.json" / "below a file")
        assert_same_logits(model, whole)


def test_failures_reach_every_rank(three_ranks, tmp_path):
    build("qwen3_moe").save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    del tensors["model.layers.1.mlp.experts.4.up_proj.weight"]
    save_file({key: tensor.clone() for key, tensor in tensors.items()}, tmp_path / "model.safetensors")
    three_ranks.run(fail_to_load_and_save, tmp_path)


def exchange_state_dicts():
    whole = build("gpt_oss", num_local_experts=6)
    with parallel_copy(whole, ISLAND) as model:
        states = [None] * 3
        dist.all_gather_object(states, model.state_dict())
        for state in (states[dist.get_rank()], whole.state_dict()):
            for parameter in model.parameters():
                parameter.data.zero_()
            model.load_state_dict(state)
            assert_holds_its_part(model, whole)
        with pytest.raises(RuntimeError, match="Missing key"):
            model.load_state_dict(states[dist.get_rank() - 1])


def test_a_rank_loads_its_own_state_dict_or_a_whole_one(three_ranks):
    three_ranks.run(exchange_state_dicts)


def expected_lines(model, ranks):
    tokenizer = ByT5Tokenizer(extra_ids=0)
    for index, prompt in enumerate(runpy.run_path(EXAMPLE)["PROMPTS"]):
        tokens = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=16)
        yield f"rank {index % ranks}: {tokenizer.decode(tokens[0], skip_special_tokens=True)!a}"


def test_example_under_torchrun():
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    path = os.pathsep.join(sys.path)
    output = subprocess.run(
        [*launch, "--nproc-per-node=2", EXAMPLE, "--device=cpu"],
        env=os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1"},
        stdout=subprocess.PIPE,
        text=True,
        timeout=180,
        check=True,
    ).stdout
    whole = runpy.run_path(EXAMPLE)["small_random_model"](259)
    assert sorted(output.splitlines()) == sorted(expected_lines(whole, 2))


def run_example(folder):
    arguments = [str(EXAMPLE), str(folder), "--device=cpu"]
    with mock.patch.object(sys, "argv", arguments), contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(EXAMPLE)["main"]()
    return output.getvalue().strip()


def test_example_with_a_checkpoint(three_ranks, tmp_path):
    whole = build("qwen3_moe")
    whole.save_pretrained(tmp_path)
    ByT5Tokenizer(extra_ids=0).save_pretrained(tmp_path)
    assert three_ranks.run(run_example, tmp_path) == list(expected_lines(whole, 3))
