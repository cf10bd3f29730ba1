"""The records of a study directory: choice.json, the staged items, and one subdirectory per setting."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any, Self

import polars as pl
from pydantic import BaseModel, ConfigDict

from distractor.data.items import Item
from distractor.hashing import hash_content
from distractor.models.checkpoint import Checkpoint
from distractor.models.types import TrainingPrecision
from distractor.pipelines.choice.design import Design
from distractor.runs.manifest import RunManifest, SettingsManifest
from distractor.settings.choice import StudySettings
from distractor.storage.base import Store
from distractor.storage.locations import open_store
from distractor.storage.tables import is_readable, scan_parquet

PREDICTIONS_KEY = "predictions.parquet"

_FORMAT_1_BLANK = re.compile(r"(?<!\w)_+(?!\w)|_{2,}|\(\s*\)|\[blank\]", re.I)
_ITEM_COLUMNS: dict[str, Any] = {
    "id": pl.String,
    "doc": pl.String,
    "query": pl.String,
    "options": pl.List(pl.String),
    "answer": pl.Int32,
    "types": pl.List(pl.List(pl.String)),
    "after": pl.String,
}


class GridPoint(BaseModel):
    """One training run: a system at one point of its hyperparameter grid."""

    model_config = ConfigDict(frozen=True)

    system: str
    model: str  # the model's short name
    start: Checkpoint | None
    vocabulary: str | None  # key of the Attentive Reader's staged vocabulary
    design: Design
    learning_rate: float
    batch_size: int
    epochs: int
    precision: TrainingPrecision
    seed: int
    inputs: dict[str, str]  # split -> key of its staged items
    blanks: str | None = None  # from `hash_moved_blanks`

    @property
    def key(self) -> str:
        """A hash of everything that the result depends on, so finished work is reused only for the same inputs."""
        fields = self.model_dump(exclude={"system", "model", "start"} | (set() if self.blanks else {"blanks"}))
        return hash_content([fields, self.start and self.start.digest])[:16]

    def open_store(self, study_store: Store) -> Store:
        return open_store(study_store.locate(f"settings/{self.key}"), check=False)


class StudyManifest(RunManifest):
    KEY = "choice.json"

    kind: str = "choice"
    format_version: int = 1
    settings: StudySettings
    items: dict[str, int]  # item count by split
    planned: list[GridPoint]
    cautions: list[str]

    def count_steps(self, setting: GridPoint) -> int:
        return -(-self.items["train"] // setting.batch_size) * setting.epochs

    def list_conflicts(self, previous: Self, store: Store) -> list[str]:
        """Return one conflict per published setting that is neither stored nor planned, and so would be lost."""
        if not is_readable(store, PREDICTIONS_KEY):
            return []
        published = scan_parquet(store, PREDICTIONS_KEY).select("setting", "epoch").unique().collect().rows()
        missing = {key for key, epoch in published if not store.exists(f"settings/{key}/{get_predictions_key(epoch)}")}
        unplanned = sorted(missing - {point.key for point in self.planned})
        return [f"settings/{key} is missing, so {PREDICTIONS_KEY} is the only copy of its results" for key in unplanned]


class PredictionManifest(SettingsManifest):
    KEY = "predict.json"

    kind: str = "prediction"


def hash_moved_blanks(design: Design, items: Iterable[Item]) -> str | None:
    """Return a hash of the blank spans that differ from format 1's, so that work stored with those is not reused.

    Return None if no span differs, which leaves the keys of format 1 unchanged.
    """
    if design.format != "in-document":
        return None
    spans = ((item.find_blank(), _FORMAT_1_BLANK.search(item.query)) for item in items)
    moved = [span for span, match in spans if span != (match and match.span())]
    return hash_content(moved) if moved else None


def compute_staged_key(rows: Sequence[object]) -> str:
    return f"inputs/{hash_content([hash_content(row) for row in rows])}.parquet"


def build_items_frame(items: Sequence[Item]) -> tuple[str, pl.DataFrame]:
    """Return the staging key and the frame of `items`."""
    rows = [asdict(item) | {"options": list(item.options), "types": list(map(list, item.types))} for item in items]
    return compute_staged_key(rows), pl.DataFrame(rows, _ITEM_COLUMNS)


def read_staged_items(store: Store, key: str) -> list[Item]:
    return [
        Item(item_id, doc, query, tuple(options), answer, tuple(map(tuple, types)), after)
        for item_id, doc, query, options, answer, types, after in pl.read_parquet(store.read(key)).rows()
    ]


def get_predictions_key(epoch: int) -> str:
    return f"predictions/epoch-{epoch}.parquet"
