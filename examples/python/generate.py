"""Generates text with a Transformers MoE model whose experts are spread over the ranks.

torchrun --standalone --nproc-per-node 2 generate.py               # a small random model, so the text is nonsense
torchrun --standalone --nproc-per-node 8 generate.py CHECKPOINT    # each rank reads only its own experts
"""

import argparse
import os

import torch
from transformers import AutoTokenizer, ByT5Tokenizer, Qwen3MoeConfig, Qwen3MoeForCausalLM

import ep4j.transformers

PROMPTS = ["A mixture of experts is", "Hello", "The three largest cities in the world are"]


def small_random_model(vocabulary: int) -> Qwen3MoeForCausalLM:
    torch.manual_seed(0)  # Every rank must build the same weights.
    config = Qwen3MoeConfig(
        vocab_size=vocabulary,
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_experts=8,
        num_experts_per_tok=2,
        moe_intermediate_size=32,
        initializer_range=0.2,
    )
    return Qwen3MoeForCausalLM(config).eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", nargs="?", help="a folder with a model and its tokenizer")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    if arguments.device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))

    if arguments.checkpoint:
        tokenizer = AutoTokenizer.from_pretrained(arguments.checkpoint)
        model = ep4j.transformers.from_pretrained(arguments.checkpoint, device=arguments.device)
    else:
        tokenizer = ByT5Tokenizer(extra_ids=0)
        model = ep4j.transformers.parallelize(small_random_model(len(tokenizer)), device=arguments.device)

    # Ranks have different numbers of prompts. Inside join(), a rank that has run out still serves the others.
    with model.expert_group as group, ep4j.transformers.join(model):
        for prompt in PROMPTS[group.rank :: group.ranks]:
            inputs = tokenizer(prompt, return_tensors="pt").to(model.device)
            tokens = model.generate(**inputs, max_new_tokens=16, do_sample=False)
            print(f"rank {group.rank}: {tokenizer.decode(tokens[0], skip_special_tokens=True)!a}\n", end="", flush=True)


if __name__ == "__main__":
    main()
