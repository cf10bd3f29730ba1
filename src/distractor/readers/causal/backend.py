"""Decoder-only models. Imports are lazy, so that only workers load torch."""

from pathlib import Path

from distractor.readers.backend import ENDPOINT_SETTINGS, FID_SETTINGS, LANGUAGE_MODEL_DEFAULTS, ReaderReference
from distractor.readers.local_backend import LocalBackend
from distractor.readers.protocol import ChatPrompt, Reader, ReaderOptions, TokenCounter


class CausalBackend(LocalBackend):
    name = "causal"
    description = "a decoder-only reader"
    defaults = LANGUAGE_MODEL_DEFAULTS
    unused_settings = (*FID_SETTINGS, *ENDPOINT_SETTINGS)
    max_answer_tokens = 512
    has_window = True

    def accepts_reference(self, reference: ReaderReference) -> bool:
        config = reference.source.config
        if config.get("is_encoder_decoder"):
            return False
        if "text_config" in config:  # multimodal: only some of these load as a causal language model
            from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

            return config.get("model_type") in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        return any(name.endswith(("CausalLM", "LMHeadModel")) for name in config.get("architectures") or ())

    def load_token_counter(self, reference: ReaderReference, options: ReaderOptions) -> TokenCounter:
        from distractor.readers.causal.tokens import load_causal_tokenizer

        assert isinstance(options.prompt, ChatPrompt)
        return load_causal_tokenizer(reference.source.directory, reference.name, options.prompt, options.answer_tokens)

    def load_from_directory(self, directory: Path, name: str, options: ReaderOptions) -> Reader:
        from distractor.readers.causal.loading import load_causal_reader

        return load_causal_reader(directory, name, options)
