"""Predict the answers to items on a worker."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import torch

from distractor.data.items import Item
from distractor.errors import BadInputError, WorkFailedError
from distractor.models.cache import MODEL_CACHE, ModelSlot
from distractor.models.checkpoint import Checkpoint
from distractor.models.devices import select_device
from distractor.models.kernels import optimize_linear_layers
from distractor.models.locations import make_fetchable
from distractor.models.precision import create_autocast, select_compute_dtype
from distractor.models.types import NOT_FINITE_MESSAGE, Device, TrainingPrecision
from distractor.pipelines.choice.loading import load_choice_model
from distractor.pipelines.choice.manifest import read_staged_items
from distractor.pipelines.choice.methods import MultipleChoiceModel
from distractor.storage.base import Store
from distractor.storage.tables import write_frame
from distractor.training.trainer import split_into_passes

# A CPU is fastest while the activations fit in its caches, and short passes contain little padding.
PASS_TOKENS = {"cpu": 1536, "cuda": 16_384}
_SORT_WINDOW_SIZE = 512
_COLUMNS: dict[str, Any] = {
    "item_id": pl.String,
    "choice": pl.Int32,
    "option": pl.String,
    "probabilities": pl.List(pl.Float64),
    "answer": pl.Int32,
    "correct": pl.Boolean,
}


@torch.inference_mode()
def predict_items(model: MultipleChoiceModel, items: Sequence[Item], precision: TrainingPrecision) -> pl.DataFrame:
    device, probabilities = next(model.eval().parameters()).device, dict[Item, list[float]]()
    for start in range(0, len(items), _SORT_WINDOW_SIZE):
        examples = map(model.build_example, items[start : start + _SORT_WINDOW_SIZE])
        for batch in split_into_passes(
            sorted(examples, key=lambda example: example.token_count), PASS_TOKENS[device.type]
        ):
            with create_autocast(precision, device):
                rows = model.predict_probabilities(batch)
            probabilities.update(zip((example.item for example in batch), rows, strict=True))
    if not all(np.isfinite(row).all() for row in probabilities.values()):
        raise WorkFailedError(NOT_FINITE_MESSAGE)
    choices = [int(np.argmax(probabilities[item])) for item in items]
    records = [
        (item.id, choice, item.options[choice], probabilities[item], item.answer, item.is_correct(choice))
        for item, choice in zip(items, choices, strict=True)
    ]
    return pl.DataFrame(records, _COLUMNS, orient="row")


def load_for_prediction(checkpoint: Checkpoint, precision: TrainingPrecision, device: Device) -> MultipleChoiceModel:
    directory, torch_device = checkpoint.fetch_directory(), select_device(device)
    model = load_choice_model(directory, checkpoint.name).to(torch_device)
    checkpoint.check_unchanged(directory)
    if select_compute_dtype(precision, torch_device) == torch.float32:  # autocast already uses fast kernels
        optimize_linear_layers(model)
    return model


def predict_part(
    store: Store, input_key: str, output_key: str, checkpoint: Checkpoint, precision: TrainingPrecision, device: Device
) -> None:
    if not store.exists(input_key):
        raise BadInputError(f"A worker cannot access {store.location}. Put the run directory on S3 or a shared disk.")
    model = MODEL_CACHE.get_or_load(
        ModelSlot.MAIN,
        (checkpoint.digest, precision, device),
        lambda: load_for_prediction(make_fetchable(checkpoint), precision, device),
    )
    write_frame(store, output_key, predict_items(model, read_staged_items(store, input_key), precision))
