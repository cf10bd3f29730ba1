"""Tiny random decoder-only models with a byte-level tokenizer."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from support.questions import WORDS
from support.tiny import edit_weights

CHAT = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED_QUERY = SIZES | {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
MODELS = {
    "llama": GROUPED_QUERY,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "scale_attn_by_inverse_layer_idx": True},
    "mistral": GROUPED_QUERY | {"sliding_window": 24},
    "gemma3_text": GROUPED_QUERY | {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]},
    "qwen3": GROUPED_QUERY,
    "qwen3_moe": GROUPED_QUERY | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    # None of these can share prefixes: recurrent state, ALiBi and logit soft-capping, respectively.
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "gemma2": GROUPED_QUERY,
}


def build_tokenizer(chat=CHAT):
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|pad|>", "<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    text = " ".join(WORDS) + " Answer the question from passages. Reply with short answer only in a few words"
    bpe.train_from_iterator([text, "\n".join([*WORDS, "Question", "user", "assistant"])], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token="<|end|>", pad_token="<|pad|>", chat_template=chat)


def save_model(directory, kind="llama", chat=CHAT, dtype=torch.float32, **options):
    torch.manual_seed(0)
    tokenizer = build_tokenizer(chat)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = AutoConfig.for_model(kind, **MODELS[kind] | ids | {"tie_word_embeddings": False} | options)
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():  # the default initialization gives nearly uniform attention, which would hide bugs
        for name, weight in model.named_parameters():
            if (weight.dim() == 2 and "A_log" not in name) or "experts" in name:
                weight.normal_(std=0.25)
        model.lm_head.weight[[2, *tokenizer.encode("\n")]] *= 2.5  # so that answers end, at unequal lengths
    model.to(dtype).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def inject_nan(directory):
    """Edit the weights so that any input with the bell character (U+0007) produces NaN."""
    (token,) = build_tokenizer().encode("\x07")
    edit_weights(directory, lambda weights: weights["model.embed_tokens.weight"][token].fill_(torch.nan))
    return directory


def inject_fp16_overflow(directory, text):
    """Edit the weights so that the first feed-forward layer exceeds the range of fp16 for the tokens of `text` only."""

    def edit(weights):
        weights["model.embed_tokens.weight"][:, 0] = 0
        weights["model.embed_tokens.weight"][build_tokenizer().encode(text), 0] = 10
        weights["model.layers.0.self_attn.o_proj.weight"][0] = 0
        for name in ("gate_proj", "up_proj"):
            weights[f"model.layers.0.mlp.{name}.weight"][0, 0] = 200

    edit_weights(directory, edit)
    return directory
