"""Tiny encoders, and items that they can learn."""

import random

import torch
from transformers import AutoConfig, AutoModel, BertTokenizer

from distractor.pipelines.choice.design import Design
from support.questions import WORDS

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "_", "?", *WORDS]
BERT_LIKE = ["bert", "electra", "roberta", "xlm-roberta"]
BERT_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
SIZES = dict.fromkeys(BERT_LIKE, BERT_SIZES) | {
    "distilbert": {"dim": 32, "n_layers": 1, "n_heads": 4, "hidden_dim": 64},
    "openai-gpt": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 48},
}


def save_encoder(directory, kind="bert", auto=AutoModel, **options):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, vocab_size=len(VOCABULARY), initializer_range=0.1, **SIZES[kind] | options)
    auto.from_config(config).save_pretrained(directory)
    BertTokenizer(vocab={token: index for index, token in enumerate(VOCABULARY)}).save_pretrained(directory)
    return directory


def build_design(family="bert", method="independent", format="option-separate", max_tokens=48, most_options=3):
    return Design(
        family=family, method=method, format=format, max_tokens=max_tokens, most_options=most_options, dropout=0
    )


def build_learnable_item(number):
    """Return an item whose doc determines which of two options is correct. Without the doc, accuracy is 2/3."""
    rng, cue = random.Random(number), number % 3 == 0
    options = rng.sample(["oak", "pea", "net"], 3)
    doc = " ".join([*[["ash", "bay"][cue]] * 3, *rng.choices(WORDS[2:9], k=3)])
    return {"id": number, "doc": doc, "query": "jam _ ?", "options": options, "answer": ["oak", "pea"][cue]}
