"""The flow that answers multiple-choice items with a trained system."""

from itertools import batched

import polars as pl
from prefect import flow

from distractor.errors import WorkFailedError
from distractor.flows.runtime.artifacts import ProgressArtifact
from distractor.flows.runtime.cluster import connect_cluster
from distractor.flows.runtime.outcome import Outcome
from distractor.flows.runtime.progress import get_listener
from distractor.flows.runtime.run_names import name_run_by_settings
from distractor.flows.runtime.shard_dispatch import dispatch_shards
from distractor.hashing import hash_content
from distractor.models.locations import locate_model
from distractor.pipelines.choice.design import read_design
from distractor.pipelines.choice.manifest import (
    PREDICTIONS_KEY,
    PredictionManifest,
    build_items_frame,
    hash_moved_blanks,
)
from distractor.pipelines.choice.splits import read_item_files
from distractor.pipelines.choice.training_items import flag_training_items
from distractor.runs.lifecycle import start_run
from distractor.settings.choice import PredictSettings
from distractor.storage.locations import open_store
from distractor.storage.tables import is_readable, stage_frames, write_frame
from distractor.tasks.choice import predict_parts

_ITEMS_PER_PART = 128


@flow(name="choice-predict", flow_run_name=name_run_by_settings, persist_result=False)
def predict_flow(settings: PredictSettings) -> Outcome:
    """Write each item's answer and probabilities. Stored predictions are reused.

    Args:
        settings: The items and the trained system. An override replaces all settings.
    """
    store, settings = open_store(settings.out), settings.apply_environment()
    source = locate_model(settings.model)
    design = read_design(source.config, source.name)
    get_listener().on_step("Reading the items")
    items = [item for _, item in read_item_files(settings, settings.data)[0]][: settings.limit]
    model = source.resolve_checkpoint()
    staged, parts = {}, {}
    for batch in batched(items, _ITEMS_PER_PART, strict=False):
        key, staged[key] = build_items_frame(batch)
        identity = [key, model.digest, settings.precision, *filter(None, [hash_moved_blanks(design, batch)])]
        parts[key] = f"parts/{hash_content(identity)}.parquet"
    with start_run(store, PredictionManifest()) as run:
        run.save_with_previous_settings()
        stage_frames(store, staged)
        if jobs := [job for job in parts.items() if not is_readable(store, job[1])]:
            artifact = ProgressArtifact()

            def report_progress(finished_count: int, failed_count: int) -> None:
                item_count = min((len(parts) - len(jobs) + finished_count) * _ITEMS_PER_PART, len(items))
                for listener in (get_listener(), artifact):
                    listener.on_question_progress(item_count, 0, len(items))

            report_progress(0, 0)
            with connect_cluster(settings) as cluster:
                parameters = {"out": store.location, "model": model, "settings": settings}
                if failures := dispatch_shards(cluster, predict_parts, parameters, jobs, None, report_progress)[0]:
                    raise WorkFailedError(f"Some items could not be answered: {failures[0].cause}")
        rows = pl.concat(pl.read_parquet(store.read(part)) for part in parts.values())
        rows = rows.with_columns(in_training=pl.Series(flag_training_items(model, items), dtype=pl.Boolean))
        write_frame(store, PREDICTIONS_KEY, rows)
        run.save(**settings.model_dump(mode="json"))
    return Outcome(store.location, store.locate(PREDICTIONS_KEY), [_summarize_predictions(rows)])


def _summarize_predictions(rows: pl.DataFrame) -> str:
    from distractor.reporting.formatting import format_count, format_estimate
    from distractor.stats.significance import compute_binomial_interval

    held_out, summary = rows.filter(~pl.col("in_training")), f"Answered {format_count(rows.height, 'item')}."
    correct_count, keyed_count = int(held_out["correct"].sum()), held_out["correct"].count()
    if training_count := rows.height - held_out.height:
        summary += f" The model was trained or validated on {training_count:,}, which are left out of its accuracy."
    if not keyed_count:
        return f"{summary} {'No other' if training_count else 'None'} has a key."
    low, high = compute_binomial_interval(correct_count, keyed_count)
    accuracy = {"estimate": correct_count / keyed_count, "low": low, "high": high}
    others = " others" * bool(training_count)
    return f"{summary} Of the {keyed_count:,}{others} with a key, {format_estimate(accuracy, 'percent')} are right."
