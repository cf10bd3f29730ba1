"""The sizes of the fast engine's batches, which affect speed and memory but not results."""

from dataclasses import dataclass
from typing import Any

INITIAL_CACHE_STEPS = 8  # an answer's key-value cache starts with this many steps, and doubles when it is full


@dataclass(frozen=True)
class Budget:
    batch_tokens: int  # of the passages of the questions that are evaluated together
    cache_tokens: int  # passage tokens whose keys and values are cached, for every layer, between decoder passes
    encoder_rows: int  # of one pass, as are the next three
    decoder_rows: int
    answer_rows: int
    logit_rows: int


# A CPU is fastest while activations fit its caches; a GPU is fastest with few, large kernels.
CPU_BUDGET = Budget(
    batch_tokens=8192, cache_tokens=32_768, encoder_rows=512, decoder_rows=2048, answer_rows=1024, logit_rows=256
)
MAX_GPU_BUDGET = Budget(
    batch_tokens=2**19, cache_tokens=2**20, encoder_rows=2**17, decoder_rows=2**18, answer_rows=2**15, logit_rows=2**14
)


def fit_gpu_budget(config: Any, element_size: int, free_bytes: float) -> Budget:
    """Return the largest budget for a GPU with `free_bytes`. `element_size` is that of a key, in bytes."""
    key_value_bytes = 2 * config.num_decoder_layers * config.num_heads * config.d_kv * element_size
    activation_bytes = 3 * (config.d_ff + 2 * config.d_model) * element_size

    def count_rows(name: str, memory_share: float, row_bytes: int) -> int:
        return max(1, min(int(memory_share * free_bytes / row_bytes), getattr(MAX_GPU_BUDGET, name)))

    return Budget(
        # A batch is sized by its characters, before it is tokenized, so the cache has a margin.
        batch_tokens=count_rows("batch_tokens", 0.25, key_value_bytes),
        cache_tokens=count_rows("cache_tokens", 0.4, key_value_bytes),
        encoder_rows=count_rows("encoder_rows", 0.08, activation_bytes),
        decoder_rows=count_rows("decoder_rows", 0.1, activation_bytes),
        answer_rows=count_rows("answer_rows", 0.2, key_value_bytes * INITIAL_CACHE_STEPS),
        logit_rows=count_rows("logit_rows", 0.02, 4 * config.vocab_size),
    )
