"""Tiny random models, saved in the layout of each variant's published checkpoints."""

import json
import string

import torch
from safetensors.torch import load_file, save_file
from transformers import (
    BertConfig,
    BertModel,
    BertTokenizer,
    MT5Config,
    MT5ForConditionalGeneration,
    T5Config,
    T5ForConditionalGeneration,
    T5Tokenizer,
)

from support.questions import WORDS

VARIANTS = {
    "t5": {"feed_forward_proj": "relu"},
    "v1.1": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "flan": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_heads": 3, "num_decoder_layers": 3},
    "mt5": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "silu": {"feed_forward_proj": "gated-silu", "tie_word_embeddings": False},
}
PIECES = ["▁", *string.ascii_lowercase, *string.digits, *":</>_{}"]
PIECES += [f"▁{word}" for word in [*WORDS, "question:", "title:", "context:", "poison"]]


def build_tokenizer():
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((piece, -3.0) for piece in PIECES)]
    return T5Tokenizer(vocab=[*vocabulary, ("<extra_id_1>", 0.0), ("<extra_id_0>", 0.0)], extra_ids=2)


def save_reader(directory, variant="flan", seed=0):
    torch.manual_seed(seed)
    options = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_heads": 4, "num_layers": 2, "num_decoder_layers": 2}
    options |= {
        "vocab_size": len(build_tokenizer()),
        "decoder_start_token_id": 0,
        "relative_attention_max_distance": 20,
    }
    config, model_class = (
        (MT5Config, MT5ForConditionalGeneration) if variant == "mt5" else (T5Config, T5ForConditionalGeneration)
    )
    model = model_class(config(**options | VARIANTS[variant]))
    # The default initialization has unit gains and nearly uniform attention, which would hide bugs.
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "layer_norm" in name:
                weight.uniform_(0.5, 1.5)
            elif "relative_attention_bias" in name:
                weight.normal_()
            elif name.endswith((".q.weight", "EncDecAttention.o.weight")):
                weight.mul_(3)
    model.save_pretrained(directory)
    build_tokenizer().save_pretrained(directory)
    if variant != "t5":
        head = torch.randn_like(model.shared.weight) * 0.3
        head[1] *= 2.5  # so that answers end, at unequal lengths
        head[build_tokenizer().convert_tokens_to_ids("▁poison")] = 0  # never generated
        edit_weights(directory, lambda weights: weights.update({"lm_head.weight": head}))
        saved_config = json.loads((directory / "config.json").read_text())
        saved_config.pop("scale_decoder_outputs", None)
        (directory / "config.json").write_text(json.dumps(saved_config | {"tie_word_embeddings": False}))
    return directory


def edit_weights(directory, edit):
    weights = {name: weight.clone() for name, weight in load_file(directory / "model.safetensors").items()}
    edit(weights)
    save_file(weights, directory / "model.safetensors", metadata={"format": "pt"})


def inject_nan(directory):
    """Edit the weights so that any input with the word `poison` produces NaN."""
    token = build_tokenizer().convert_tokens_to_ids("▁poison")
    edit_weights(directory, lambda weights: weights["shared.weight"][token].fill_(torch.nan))
    return directory


def save_sentence_model(directory):
    torch.manual_seed(0)
    vocabulary = {token: i for i, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    config = BertConfig(
        vocab_size=len(vocabulary), hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
    )
    model = BertModel(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(std=0.5)
    model.save_pretrained(directory)
    BertTokenizer(vocab=vocabulary).save_pretrained(directory)
    return directory
