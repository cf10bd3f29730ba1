"""Expand a study's systems into grid points, and reject invalid configurations before training."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import polars as pl

from distractor.data.items import Item
from distractor.errors import BadInputError
from distractor.models.checkpoint import ModelSource
from distractor.models.locations import locate_model
from distractor.pipelines.choice.design import CONFIG_KEY, Design, Family
from distractor.pipelines.choice.manifest import (
    GridPoint,
    StudyManifest,
    build_items_frame,
    compute_staged_key,
    hash_moved_blanks,
)
from distractor.pipelines.choice.splits import read_splits
from distractor.pipelines.choice.vocabulary import build_vocabulary
from distractor.settings.choice import ATTENTIVE_READER, Grid, StudySettings, System
lazy from distractor.pipelines.choice.encoding import load_encoder  # transformers takes seconds to import

_DEFAULTS = {"learning_rate": [5e-5], "dropout": [0.1], "batch_size": [32], "epochs": 3, "precision": "fp32"}
_ATTENTIVE_DEFAULTS = _DEFAULTS | {"learning_rate": [0.1], "dropout": [0.5], "epochs": 30, "max_tokens": 2048}
_MAX_TOKENS = 512


def plan_study(settings: StudySettings) -> tuple[StudyManifest, dict[str, pl.DataFrame]]:
    """Return the manifest and the frames to stage by key, without writing anything."""
    splits, leaked_count = read_splits(settings)
    frames = {name: build_items_frame(items) for name, items in splits.items()}
    staged, inputs = dict(frames.values()), {name: key for name, (key, _) in frames.items()}
    cautions = []
    if leaked_count:
        cautions.append(f"{leaked_count:,} items were left out of train or dev for standing in a later split too.")
    if "test" not in splits:
        cautions.append("There are no test items, so accuracy is that on dev, which selection flatters.")
    all_items, planned = [item for items in splits.values() for item in items], list[GridPoint]()
    for system, (model, name) in zip(settings.systems, _build_names(settings.systems), strict=True):
        overrides, shared = (Grid.extract_from(s).model_dump(exclude_defaults=True) for s in (system, settings.grid))
        fixed: dict[str, Any] = {"system": name, "model": model, "seed": settings.seed, "inputs": inputs}
        if system.model == ATTENTIVE_READER:
            grid, vocabulary = _ATTENTIVE_DEFAULTS | overrides, build_vocabulary(splits["train"], system.glove)
            staged[key := compute_staged_key(vocabulary.rows())] = vocabulary
            design = _build_design(system, "attentive", grid["max_tokens"], all_items)
            fixed |= {"start": None, "vocabulary": key}
            if not system.glove:
                cautions.append("The Attentive Reader had no GloVe file, and started from random vectors.")
        else:
            grid, source = _DEFAULTS | shared | overrides, locate_model(system.model)
            if grid["precision"] == "bf16" and source.config.get("model_type") == "deberta":
                raise BadInputError(f"{source.name} overflows with precision = 'bf16'. Use 'fp32'.")
            design = _build_transformer_design(system, source, grid.get("max_tokens"), all_items)
            fixed |= {"start": source.resolve_checkpoint(), "vocabulary": None}
        planned += _expand_grid(grid, design, fixed | {"blanks": hash_moved_blanks(design, all_items)})
    item_counts = {name: len(items) for name, items in splits.items()}
    return StudyManifest(settings=settings, items=item_counts, planned=planned, cautions=cautions), staged


def _expand_grid(grid: Mapping[str, Any], design: Design, fixed: Mapping[str, Any]) -> Iterator[GridPoint]:
    for rate, dropout, size in dict.fromkeys(product(grid["learning_rate"], grid["dropout"], grid["batch_size"])):
        point = {"learning_rate": rate, "batch_size": size, "epochs": grid["epochs"], "precision": grid["precision"]}
        yield GridPoint(design=design.model_copy(update={"dropout": dropout}), **point, **fixed)


def _build_names(systems: Sequence[System]) -> list[tuple[str, str]]:
    """Return (short model name, system name) per system. A system name includes method and format if they vary."""
    models = {system.model: system.model.rstrip("/").rpartition("/")[2] for system in systems}
    if len(set(models.values())) < len(models):
        models = {model: model for model in models}
    varying = [name for name in ("method", "format") if len({getattr(system, name) for system in systems}) > 1]
    return [(models[s.model], ", ".join([models[s.model], *(getattr(s, name) for name in varying)])) for s in systems]


def _build_design(system: System, family: Family, max_tokens: Any, items: Sequence[Item]) -> Design:
    count = max(len(item.options) for item in items)
    return Design(
        family=family, method=system.method, format=system.format, max_tokens=max_tokens, most_options=count, dropout=0
    )


def _build_transformer_design(system: System, model: ModelSource, max_tokens: Any, items: Sequence[Item]) -> Design:
    config, is_gpt = model.config, model.config.get("model_type") == "openai-gpt"
    if CONFIG_KEY in config:
        raise BadInputError(f"{model.name} is already trained for multiple choice. Start from a pretrained model.")
    if system.method.endswith("embedded") and config.get("type_vocab_size", 0) < 2:
        raise BadInputError(f"method = {system.method!r} requires segment embeddings, but {model.name} has none.")
    limit = config.get("n_positions" if is_gpt else "max_position_embeddings") or _MAX_TOKENS
    limit -= 2 * (limit % 8 == 2)  # RoBERTa's position ids start at 2
    if max_tokens and max_tokens > limit:
        raise BadInputError(f"max_tokens is {max_tokens}, but {model.name} accepts at most {limit} tokens.")
    design = _build_design(system, "gpt" if is_gpt else "bert", max_tokens or min(limit, _MAX_TOKENS), items)
    encoder = load_encoder(model.directory, model.name, design)
    for item in items:
        encoder.check_item(item)
    return design
