"""Copy a finished model to the root of its run directory."""

from safetensors import SafetensorError, safe_open

from distractor.errors import BadInputError
from distractor.storage.base import Store
from distractor.training.progress import PROGRESS_KEY

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.txt")


def is_model_copied(source: Store, destination: Store) -> bool:
    """Return False if a model file of `source` is missing or truncated in `destination`."""
    names = _list_model_files(source)
    return all(destination.exists(name) and destination.get_size(name) == source.get_size(name) for name in names)


def check_model(store: Store) -> None:
    """Raise BadInputError if the model in `store` is damaged, since copying it could overwrite an intact one."""
    try:
        # safe_open validates the header against the file size.
        weights = [safe_open(store.fetch(key), "numpy") for key in store.list_names() if key.endswith(".safetensors")]
    except SafetensorError:
        weights = []
    if not weights or not store.exists("config.json"):
        raise BadInputError(f"The model in {store.location} is missing or corrupt. Delete the directory to retrain it.")


def _list_model_files(store: Store) -> list[str]:
    return [name for name in store.list_names() if "." in name and name != PROGRESS_KEY]


def copy_model(source: Store, destination: Store) -> None:
    """Copy the model files. config.json is deleted first and written last, so a partial copy cannot be loaded."""
    check_model(source)
    names = _list_model_files(source)
    for name in ("config.json", *_TOKENIZER_FILES):  # a different model type may have left stale files
        destination.delete(name)
    for name in sorted(names, key=lambda name: name == "config.json"):
        destination.upload(name, source.fetch(name))
