"""Tokenize a sentence model's large batches through a word cache. On a GPU, tokenizing costs more than the model."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from distractor.models.word_cache import WordCache

_MIN_BATCH_SIZE = 16  # each batch pays for one probe


def use_word_cache(model: Any) -> None:
    """Replace the `preprocess` of a SentenceTransformer with a faster one that gives the same features."""
    tokenizer, preprocess = model.tokenizer, model.preprocess
    if not hasattr(tokenizer, "backend_tokenizer") or tokenizer.padding_side != "right":
        return
    words = WordCache(tokenizer.backend_tokenizer)

    def preprocess_texts(inputs: Sequence[str], prompt: str | None = None, **options: Any) -> Any:
        if not words.is_enabled or len(inputs) < _MIN_BATCH_SIZE:
            return preprocess(inputs, prompt=prompt, **options)
        # A text that is too long shows the library's maximum length, its first and last tokens, and its other features.
        probe = inputs[0] + " a" * model.max_seq_length
        features = preprocess([probe], prompt=prompt, **options)
        first_id, *expected, last_id = features["input_ids"].flatten().tolist()
        encoded = words.encode_texts([(prompt or "") + text for text in (probe, *inputs)])
        actual, *rows = (ids[: len(expected)] for ids in encoded)
        tensor_names = {name for name, value in features.items() if torch.is_tensor(value)}
        if list(actual) != expected or tensor_names - {"token_type_ids"} != {"input_ids", "attention_mask"}:
            return preprocess(inputs, prompt=prompt, **options)
        lengths = np.array([[len(row) + 2] for row in rows])
        mask = np.arange(lengths.max()) < lengths
        ids = np.full(mask.shape, tokenizer.pad_token_id)
        ids[mask] = np.fromiter(chain.from_iterable((first_id, *row, last_id) for row in rows), np.int64)
        arrays = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
        return {**features, **{name: torch.from_numpy(arrays[name]) for name in tensor_names}}

    model.preprocess = preprocess_texts
