"""Detect the items that a model was trained or validated on."""

from collections.abc import Sequence

from distractor.data.items import Item
from distractor.models.checkpoint import Checkpoint
from distractor.pipelines.choice.manifest import StudyManifest, read_staged_items
from distractor.pipelines.choice.splits import identify_item
from distractor.storage.locations import open_store


def flag_training_items(model: Checkpoint, items: Sequence[Item]) -> list[bool]:
    """Return whether each item is in the train or dev split of the study that holds `model`, if one does."""
    parent, separator, setting_key = model.name.rpartition("/settings/")
    store = open_store(parent if separator and "/" not in setting_key else model.name, check=False)
    if model.revision or not store.exists(StudyManifest.KEY):
        return [False] * len(items)
    inputs = StudyManifest.read(store).planned[0].inputs
    staged_keys = filter(store.exists, (inputs["train"], inputs["dev"]))
    training_keys = {identify_item(item) for key in staged_keys for item in read_staged_items(store, key)}
    return [identify_item(item) in training_keys for item in items]
