"""Train one setting: resume, predict after each epoch, and save the model of the best epoch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from distractor.data.items import Item
from distractor.models.devices import select_device
from distractor.models.locations import make_fetchable
from distractor.models.types import Device
from distractor.models.weights import copy_weights_to_device
from distractor.pipelines.choice import loading
from distractor.pipelines.choice.manifest import GridPoint, get_predictions_key, read_staged_items
from distractor.pipelines.choice.methods import Example, MultipleChoiceModel
from distractor.pipelines.choice.prediction import PASS_TOKENS, predict_items
from distractor.storage.base import Store
from distractor.storage.tables import write_frame
from distractor.training.checkpointing import TrainingSetup, train_resumably
from distractor.training.trainer import AccumulatingTrainer, Schedule, get_epoch_order

_WARMUP_RATIO = 0.1


class ChoiceDataset(Dataset[Example]):
    """Pads the last batch of an epoch with the epoch's first items, so that each epoch ends on a step boundary."""

    def __init__(self, items: Sequence[Item], model: MultipleChoiceModel, setting: GridPoint) -> None:
        self._items, self._choice_model, self._setting = items, model, setting
        self.batch_size = min(setting.batch_size, len(items))  # a larger batch would repeat items
        self.steps_per_epoch = -(-len(items) // self.batch_size)

    def __len__(self) -> int:
        return self.steps_per_epoch * self.batch_size * self._setting.epochs

    def __getitem__(self, index: int) -> Example:
        epoch, position = divmod(index, self.steps_per_epoch * self.batch_size)
        order = get_epoch_order(len(self._items), self._setting.seed, epoch)
        item = self._items[order[position % len(order)]]
        return self._choice_model.build_example(item, np.random.default_rng([self._setting.seed, 1, index]))


class ChoiceTrainer(AccumulatingTrainer):
    def __init__(
        self,
        model: MultipleChoiceModel,
        splits: Mapping[str, Sequence[Item]],
        setting: GridPoint,
        store: Store,
        temp_directory: Path,
    ) -> None:
        examples = ChoiceDataset(splits["train"], model, setting)
        steps, device = examples.steps_per_epoch * setting.epochs, next(model.parameters()).device
        precision, pass_tokens = setting.precision, PASS_TOKENS[device.type]
        schedule = Schedule(steps, examples.batch_size, examples.steps_per_epoch, precision, pass_tokens, setting.seed)
        if setting.design.family == "attentive":
            optimizer_options = {"optim": "sgd", "lr_scheduler_type": "constant", "max_grad_norm": 10}
        else:
            optimizer_options = {"warmup_steps": round(steps * _WARMUP_RATIO), "weight_decay": 0.01}
        super().__init__(
            model, examples, schedule, temp_directory, learning_rate=setting.learning_rate, **optimizer_options
        )
        self._choice_model, self._splits, self._store = model, splits, store
        # A dense gradient over the whole vocabulary in each short pass takes a tenth of the CPU time.
        embeddings = (layer for layer in model.modules() if isinstance(layer, nn.Embedding))
        self._word_embedding = max(embeddings, key=lambda embedding: embedding.num_embeddings)
        self._word_embedding.sparse = device.type == "cpu"

    def training_step(self, *arguments: Any, **options: Any) -> Tensor:
        loss = super().training_step(*arguments, **options)
        if (gradient := self._word_embedding.weight.grad) is not None:
            self._word_embedding.weight.grad = gradient.to_dense()
        return loss

    def compute_summed_loss(self, examples: list[Example]) -> Tensor:
        return self._choice_model.compute_summed_loss(examples)

    def order_examples(self, examples: list[Example]) -> tuple[list[Example], int]:
        return sorted(examples, key=lambda example: example.token_count), len(examples)

    def validate(self) -> float:
        """Store the dev and test predictions, and return the dev accuracy. Test results never affect selection."""
        epoch, precision = self.state.global_step // self.schedule.validate_every, self.schedule.precision
        rows = pl.concat(
            predict_items(self._choice_model, items, precision).with_columns(split=pl.lit(name), epoch=epoch)
            for name, items in self._splits.items()
            if name != "train"
        )
        write_frame(self._store, get_predictions_key(epoch), rows)
        return float(rows.filter(split="dev")["correct"].to_numpy().mean())


def train_setting(store: Store, setting: GridPoint, device: Device) -> None:
    def prepare_training(temp_directory: Path) -> TrainingSetup:
        torch.manual_seed(setting.seed)
        if setting.start:
            checkpoint = make_fetchable(setting.start)
            directory = checkpoint.fetch_directory()
            model = loading.create_transformer(directory, checkpoint.name, setting.design)
            copy_weights_to_device(model, select_device(device))
            checkpoint.check_unchanged(directory)
        else:
            vocabulary = pl.read_parquet(store.read(setting.vocabulary or ""))
            model = loading.create_attentive_reader(vocabulary, setting.design).to(select_device(device))
        splits = {name: read_staged_items(store, key) for name, key in setting.inputs.items()}
        trainer = ChoiceTrainer(model, splits, setting, setting.open_store(store), temp_directory)
        return trainer, lambda destination: loading.save_metadata(model, destination)

    train_resumably(store, setting.inputs["train"], setting.open_store(store), prepare_training)
