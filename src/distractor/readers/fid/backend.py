"""T5-family models, run as Fusion-in-Decoder. Imports are lazy, so that only workers load torch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distractor.errors import BadInputError
from distractor.models.checkpoint import PROMPT_FILE
from distractor.models.tokenizers import is_published_fid
from distractor.readers.backend import ENDPOINT_SETTINGS, ReaderReference
from distractor.readers.local_backend import LocalBackend
from distractor.readers.protocol import FidPrompt, Reader, ReaderOptions, TokenCounter


class FidBackend(LocalBackend):
    name = "fid"
    description = "a FiD reader"
    defaults = vars(FidPrompt()) | {
        "answer_tokens": ReaderOptions.answer_tokens,
        "copies": (1, 2, 4, 8, 16, 32, 64),
        "experiments": ("scores", "copies", "grid", "worst-first", "depth"),
        "metric": "exact_match",
    }
    unused_settings = (
        *("prompt", "system_message", "passage_template", "order", "window", "max_answer_tokens"),
        *ENDPOINT_SETTINGS,
    )
    is_order_sensitive = False
    has_finish_reasons = False

    def accepts_reference(self, reference: ReaderReference) -> bool:
        return reference.source.config.get("model_type") in ("t5", "mt5")

    def read_trained_settings(self, reference: ReaderReference) -> Mapping[str, Any]:
        """Call `fingerprint` first: a published checkpoint is detected from its weight files."""
        source = reference.source
        if not (path := source.directory / PROMPT_FILE).exists():
            return {"end_token": False} if is_published_fid(source.directory, source.name) else {}
        try:
            return dict(json.loads(path.read_bytes()))
        except (TypeError, ValueError) as error:
            raise BadInputError(f"The {PROMPT_FILE} of {source.name} cannot be read: {error}") from error

    def load_token_counter(self, reference: ReaderReference, options: ReaderOptions) -> TokenCounter:
        from distractor.readers.fid.tokens import load_fid_tokenizer

        assert isinstance(options.prompt, FidPrompt)
        return load_fid_tokenizer(reference.source.directory, reference.name, options.prompt)

    def load_from_directory(self, directory: Path, name: str, options: ReaderOptions) -> Reader:
        from distractor.readers.fid.loading import load_fid_reader

        return load_fid_reader(directory, name, options)
