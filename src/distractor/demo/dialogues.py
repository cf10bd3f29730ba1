"""The multiple-choice demo's settings. Its dialogues are model-written, and their types model-labelled."""

from pathlib import Path

from distractor.settings.choice import ATTENTIVE_READER, StudySettings

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
CAVEAT = (
    "The 24 dialogues are model-written, and the types of their wrong options are model-labelled. "
    "Eight are far too few to learn from, so this shows the report and says nothing about the systems."
)

_SPLITS = {"data": "train", "dev": "dev", "test": "test"}


def build_demo_settings(out: str) -> StudySettings:
    files = {name: Path(__file__).with_name(f"dialogues-{split}.json") for name, split in _SPLITS.items()}
    systems = [{"model": MODEL}, {"model": MODEL, "format": "in-document"}, {"model": ATTENTIVE_READER, "epochs": 5}]
    return StudySettings.build(**files, out=out, systems=systems, grid={"batch_size": 4, "epochs": 2})
