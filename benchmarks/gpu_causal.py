"""Check and time the decoder-only engine on a GPU. Needs only torch, transformers and PYTHONPATH=src.

The reader has random bf16 weights of a Llama shape and one token per word. Its answers never end, so they are capped.
"""

import argparse
import copy
import gc

import floor
import numpy as np
import torch
import workload
from causal import COPIES, score_full_prompts
from engine import time_call
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from distractor.models.devices import select_device
from distractor.models.placement import count_weight_bytes
from distractor.models.precision import select_compute_dtype
from distractor.readers.causal.loading import build_causal_reader
from distractor.readers.causal.tokens import CausalTokenizer
from distractor.readers.causal.tree import PrefixTree
from distractor.readers.protocol import ChatPrompt, ReaderOptions, Request

_LLAMA_3 = {"vocab_size": 128_256, "num_attention_heads": 32, "num_key_value_heads": 8}
SHAPES = {
    "1b": _LLAMA_3 | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16},
    "8b": _LLAMA_3 | {"hidden_size": 4096, "intermediate_size": 14_336, "num_hidden_layers": 32},
}
CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
ANSWER_TOKENS, TOLERANCE, PARITY_CONTEXTS, BASELINE_CONTEXTS = 6, 1e-4, 4, 30


def build_tokenizer(vocab_size):
    words = ["<unk>", "<|start|>", "<|end|>", *workload.WORDS.split()]
    words += [f"word{index}" for index in range(len(words), vocab_size)]
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    special_tokens = {"bos_token": "<|start|>", "eos_token": "<|end|>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=CHAT_TEMPLATE, **special_tokens)


def create_model(config, device, dtype=torch.bfloat16):
    """Return the same weights on each call, as `load_causal` would load them from a bf16 checkpoint."""
    gc.collect()  # frees the previous model, whose patched layers form reference cycles
    torch.manual_seed(0)
    with device:  # the engine changes its model's config
        model = AutoModelForCausalLM.from_config(copy.deepcopy(config), dtype=torch.bfloat16).eval()
    if dtype == torch.float16 or device.type == "cpu":
        for parameter in model.parameters():
            parameter.data = parameter.data.to(dtype)
    return model


def list_contexts(question):
    """Return the contexts of the `scores` and `copies` experiments."""
    return [question.positives, *(question.positives + (rank,) * n for rank in question.negatives for n in COPIES)]


def count_flops(model, golds):
    """Return the FLOPs of the matrix products, with each distinct prefix computed once."""
    tree = PrefixTree.from_sequences(list(map(np.array, sorted(gold.prompt + gold.target[:-1] for gold in golds))))
    config = model.config
    linear = sum(weight.numel() for weight in model.model.layers.parameters() if weight.dim() == 2) * len(tree.tokens)
    attention = 2 * config.num_hidden_layers * config.num_attention_heads * config.head_dim * (tree.positions + 1).sum()
    return 2.0 * (linear + attention + config.hidden_size * config.vocab_size * sum(len(g.target) for g in golds))


def time_baseline(model, golds):
    """Return the seconds for whole prompts with fused attention, extrapolated from a sample by token count."""
    sample, batch_tokens = golds[:BASELINE_CONTEXTS], 32_768
    score_full_prompts(model, sample, batch_tokens)
    total, sampled = (sum(len(gold.prompt) for gold in subset) for subset in (golds, sample))
    return time_call(score_full_prompts, model, sample, batch_tokens)[0] * total / sampled


def check_parity(precision, actual, expected):
    pairs = list(zip(actual, expected, strict=True))
    error, matches = max(abs(a.loglik - b.loglik) for a, b in pairs), sum(a.answer == b.answer for a, b in pairs)
    print(f"{precision} against the reference: max error {error:.1e}, {matches} of {len(pairs)} equal answers")
    if precision == "fp32" and (error > TOLERANCE or matches < len(pairs)):
        raise SystemExit(f"The fast engine disagrees with the reference: error {error:.1e}, tolerance {TOLERANCE}.")


def run_benchmark(device, config=SHAPES["1b"], question=None):
    """`config` holds arguments of LlamaConfig."""
    config, question = LlamaConfig(**config, max_position_embeddings=8192), question or workload.generate_question(0)
    tokenizer = CausalTokenizer(build_tokenizer(config.vocab_size), config, ChatPrompt(), ANSWER_TOKENS)
    contexts = list_contexts(question)
    golds = [encoded.golds[0] for encoded in tokenizer.encode(question, contexts)]
    requests, sample = list(map(Request, contexts)), slice(None, None, -(-len(contexts) // PARITY_CONTEXTS))

    def open_question(dtype, engine):
        options, model = ReaderOptions(ChatPrompt(), ANSWER_TOKENS, engine=engine), create_model(config, device, dtype)
        reader = build_causal_reader(model, "The model", tokenizer, dtype, options, use_triton=device.type == "cuda")
        for warning in reader.warnings:
            print(f"Warning: {warning}")
        return lambda requests: reader.open(question).evaluate(requests)

    stock_dtype = select_compute_dtype("bf16", device)
    model = create_model(config, device, stock_dtype)
    print(f"Llama, {count_weight_bytes(model) / 1e9:.1f} GB, {workload.describe_hardware(device)}")
    print(f"One question: {len(contexts)} contexts, {sum(len(gold.prompt) for gold in golds):,} prompt tokens")
    floor_seconds = count_flops(model, golds) / floor.measure_flop_rate(device, stock_dtype)
    baseline_seconds = time_baseline(model, golds)
    print(f"Likelihoods: floor {floor_seconds:.3f} s, stock whole prompts {baseline_seconds:.3f} s ({stock_dtype})")
    del model

    expected = open_question(torch.float32, "reference")(requests[sample])
    for precision in ("fp32", "fp16", "bf16"):
        if (dtype := select_compute_dtype(precision, device)) == torch.float32 and precision != "fp32":
            continue
        evaluate = open_question(dtype, "fast")
        check_parity(precision, evaluate(requests)[sample], expected)
        seconds, _ = time_call(evaluate, [Request(context, answer=False) for context in contexts])
        print(
            f"{precision}: likelihoods {seconds:.3f} s ({baseline_seconds / seconds:.1f}x the stock speed, "
            f"{seconds / floor_seconds:.1f}x the floor), with answers {time_call(evaluate, requests)[0]:.3f} s"
        )
        del evaluate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="1b")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU. benchmarks/causal.py times a CPU.")
    run_benchmark(select_device("cuda"), SHAPES[options.shape])


if __name__ == "__main__":
    main()
