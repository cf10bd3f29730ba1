"""Publish a study: all predictions, the tables, the report page, and the best model at the directory root."""

import statistics

import polars as pl

from distractor.pipelines.choice.analysis import compute_study_tables
from distractor.pipelines.choice.manifest import PREDICTIONS_KEY, StudyManifest, get_predictions_key, read_staged_items
from distractor.pipelines.choice.page import write_choice_report
from distractor.storage.base import Store
from distractor.storage.tables import write_frame, write_tables
from distractor.training.model_files import copy_model
from distractor.training.progress import read_progress


def publish_study(store: Store, study: StudyManifest) -> list[str]:
    """Publish the results of the finished settings, and return the findings."""
    finished = {point.key: point for point in study.planned if read_progress(point.open_store(store)).finished}
    if not finished:
        return []
    stores = {key: point.open_store(store) for key, point in finished.items()}
    predictions = pl.concat(
        pl.read_parquet(stores[key].read(get_predictions_key(epoch))).with_columns(
            system=pl.lit(point.system), setting=pl.lit(key)
        )
        for key, point in finished.items()
        for epoch in range(1, point.epochs + 1)
    )
    write_frame(store, PREDICTIONS_KEY, predictions)
    settings = pl.DataFrame(
        {"setting": key}
        | point.model_dump(include={"system", "model", "learning_rate", "batch_size", "epochs", "precision"})
        | point.design.model_dump(include={"method", "format", "dropout", "max_tokens"})
        for key, point in finished.items()
    )
    split = "test" if "test" in study.items else "dev"
    items = read_staged_items(store, study.planned[0].inputs[split])
    write_tables(store, study_tables := compute_study_tables(settings, predictions, items, split))

    systems = study_tables["systems"]
    assert systems is not None
    copy_model(stores[systems["setting"][systems["dev_accuracy"].arg_max() or 0]], store)
    facts = {"data": study.settings.data} | {f"{name} items": f"{count:,}" for name, count in study.items.items()}
    unfinished_count = len({point.key for point in study.planned}) - len(finished)
    cautions = [f"{unfinished_count} of the settings are not finished."] * bool(unfinished_count) + study.cautions
    chance = statistics.mean(1 / len(item.options) for item in items)
    return write_choice_report(store, chance, cautions, facts | {"seed": study.settings.seed} | study.versions)
