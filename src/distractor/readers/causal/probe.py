"""Short trial runs at loading, which determine how a model can be evaluated."""

import logging
from typing import Any

import numpy as np
import torch

from distractor.models import private_api
from distractor.readers.causal import attention
from distractor.readers.causal.fast import FastEngine
from distractor.readers.causal.reader import CausalEngine, NotFiniteError, StoppingCriteria
from distractor.readers.causal.reference import ReferenceEngine
from distractor.readers.causal.tokens import CausalTokenizer, TokenRequest

log = logging.getLogger(__name__)

# Natural text: on rare tokens a model can be so ill-conditioned that rounding error exceeds the tolerance.
_PROBE_TEXT = "The old bridge over the river was built of stone in the year when the first king of the north came home."
_PROBE_BRANCHES = ((6, 6), (4, 9), (2, 13), (1, 17))


def has_finite_results(engine: CausalEngine, tokenizer: CausalTokenizer) -> bool:
    try:
        _run_probe(engine, tokenizer)
    except NotFiniteError:
        return False
    return True


def create_prefix_sharing_engine(
    reference: ReferenceEngine, tokenizer: CausalTokenizer, dtype: torch.dtype
) -> FastEngine | None:
    """Convert the reference's model to a fast engine. Return None unless a probe gives equal log-likelihoods."""
    model = reference.model
    if not _has_standard_attention(model, tokenizer.window):
        return None
    original_attention = private_api.get_attention_implementation(model)
    tolerance = 1e-3 if dtype == torch.float32 else 0.03
    try:
        expected = _run_probe(reference, tokenizer)
        model.set_attn_implementation(attention.IMPLEMENTATION_NAME)
        engine = FastEngine(model)
        actual = _run_probe(engine, tokenizer)
        agrees = all(abs(actual[request] - value) <= tolerance * abs(value) for request, value in expected.items())
        if agrees and engine.layer_count == model.config.get_text_config(decoder=True).num_hidden_layers:
            return engine
    except torch.OutOfMemoryError:
        raise
    except (ArithmeticError, AttributeError, LookupError, NotFiniteError, RuntimeError, TypeError, ValueError):
        log.debug("The model does not support prefix tree attention.", exc_info=True)
    model.set_attn_implementation(original_attention)
    return None


def _run_probe(engine: CausalEngine, tokenizer: CausalTokenizer) -> dict[TokenRequest, float]:
    (text,) = tokenizer.encode_texts([_PROBE_TEXT])
    requests = [
        TokenRequest(text[:shared] + text[start : start + 3], text[start + 3 : start + 5])
        for shared, start in _PROBE_BRANCHES
    ]
    return engine.run(requests, StoppingCriteria(1, lambda _: True)).logliks


def _has_standard_attention(model: Any, window: int | None) -> bool:
    """Return False for what a short probe would miss: state other than keys and values, and long-prompt rules."""
    config = model.config.get_text_config(decoder=True)
    # LongRoPE rescales all positions once the prompt exceeds a length, so a prefix's keys depend on later tokens.
    rope = getattr(config, "rope_parameters", None) or {}
    rescales = "longrope" in str(rope) and (window or np.inf) > rope.get("original_max_position_embeddings", 0)
    return (
        model.is_backend_compatible()
        and set(getattr(config, "layer_types", None) or ()) <= {"full_attention", "sliding_attention"}
        and not getattr(config, "attention_chunk_size", None)
        and not rescales
    )
