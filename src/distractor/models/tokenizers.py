"""Load a checkpoint's tokenizer, without its weights."""

from pathlib import Path
from typing import Any

from distractor.errors import BadInputError
from distractor.models.checkpoint import find_model, has_tokenizer, list_weight_files, read_config

_PUBLISHED_FID_ARCHITECTURES = {"FiDT5", "FusionInDecoderForConditionalGeneration"}  # the original code, and fastRAG
_PUBLISHED_TOKENIZER = "google-t5/t5-base"


def find_tokenizer_directory(directory: Path, name: str) -> Path:
    if has_tokenizer(directory):
        return directory
    if is_published_fid(directory, name):
        return find_model(_PUBLISHED_TOKENIZER).directory
    # transformers would silently build an empty tokenizer.
    raise BadInputError(f"{name} has no tokenizer. Save one into the same directory with save_pretrained.")


def is_published_fid(directory: Path, name: str) -> bool:
    if _PUBLISHED_FID_ARCHITECTURES & set(read_config(directory, name).get("architectures") or ()):
        return True
    for path in list_weight_files(directory):
        with path.open("rb") as file:  # every weight format stores the tensor names first
            if b"encoder.encoder.block." in file.read(2**20):
                return True
    return False


def load_tokenizer_and_config(directory: Path, name: str) -> tuple[Any, Any]:
    from transformers import AutoConfig, AutoTokenizer  # takes seconds to import

    tokenizer_directory = find_tokenizer_directory(directory, name)
    try:
        config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
        return AutoTokenizer.from_pretrained(tokenizer_directory, trust_remote_code=False), config
    except Exception as error:  # the tokenizers library raises nothing more specific
        raise BadInputError(f"The tokenizer or config of {name} cannot be read: {error}") from error
