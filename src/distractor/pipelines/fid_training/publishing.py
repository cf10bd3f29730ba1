"""Publish a training run: the best seed's reader at the directory root, the curves and the report page."""

import polars as pl
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from distractor.pipelines.fid_training.manifest import CURVES, TrainingManifest, list_seed_stores
from distractor.reporting.formatting import format_count, format_value
from distractor.reporting.pages import HtmlTable, write_figure, write_page
from distractor.reporting.plotting import create_panels, set_percent_axis
from distractor.runs.lifecycle import ActiveRun
from distractor.settings.training import Recipe
from distractor.storage.tables import Tables, write_frame, write_tables
from distractor.training.model_files import check_model, copy_model, is_model_copied
from distractor.training.progress import CurvePoint, read_progress

_COLUMNS = {
    "seed": pl.Int64,
    "step": pl.Int64,
    "loss": pl.Float64,
    "learning_rate": pl.Float64,
    "exact_match": pl.Float64,
}


def publish_training(run: ActiveRun[TrainingManifest]) -> list[str]:
    """Publish every seed in the directory, including those of previous runs, and return the findings."""
    store, training = run.lease.store, run.manifest
    seed_stores = list_seed_stores(store)
    progress = {seed: read_progress(seed_store) for seed, seed_store in seed_stores.items()}
    best = {seed: state.best for seed, state in progress.items() if state.finished and state.best}
    if not best:
        return []
    best_seed = max(best, key=lambda seed: best[seed].validation or 0)
    if best_seed != training.best_seed or not is_model_copied(seed_stores[best_seed], store):
        check_model(seed_stores[best_seed])
        run.save(best_seed=None)
        copy_model(seed_stores[best_seed], store)
        run.save(best_seed=best_seed)

    points = [(seed, point) for seed, state in progress.items() for point in state.curve]
    rows = [(seed, point.step, point.loss, point.learning_rate, point.validation) for seed, point in points]
    write_frame(store, CURVES, curves := pl.DataFrame(rows, _COLUMNS, orient="row"))
    summary = [{"seed": seed, "best_step": point.step, "exact_match": point.validation} for seed, point in best.items()]
    write_tables(store, {"seeds": pl.DataFrame(summary)})
    findings = _build_findings(training, best, best_seed)
    settings = Recipe.extract_from(training.settings).model_dump(exclude_none=True)
    write_page(
        store,
        __package__,
        "training.html",
        training=training,
        findings=findings,
        image=write_figure(store, {"curves": curves}, "curves", _draw_curves),
        seeds=HtmlTable(
            ["seed", "best step", "validation exact match"],
            [[str(seed), f"{point.step:,}", _format_score(point)] for seed, point in best.items()],
        ),
        settings=settings | training.versions,
    )
    return findings


def _format_score(point: CurvePoint) -> str:
    return format_value(point.validation or 0, "percent")


def _build_findings(training: TrainingManifest, best: dict[int, CurvePoint], best_seed: int) -> list[str]:
    settings, question_count = training.settings, training.train.questions
    left_out = "; ".join(f"{reason}: {count:,}" for reason, count in training.left_out.items())
    seed_clause = f", of seed {best_seed}," * (len(best) > 1)
    epochs = settings.steps * settings.batch_size / question_count
    dev_size = format_count(training.dev.questions, "question")
    return [
        f"The best checkpoint{seed_clause} is at step {best[best_seed].step:,} of {settings.steps:,}, "
        f"with an exact match of {_format_score(best[best_seed])} on {dev_size} for validation. "
        "It was picked on those, so that is a little flattered.",
        f"Passes over the {format_count(question_count, 'question')} for training: {epochs:.3g}."
        + f" Left out: {left_out}." * bool(left_out),
        f"Audit it with --reader {settings.out}",
    ]


def _draw_curves(curve_tables: Tables) -> Figure:
    figure, (left, right) = create_panels(2, share_y=False)
    for index, curve in enumerate(curve_tables["curves"].partition_by("seed")):
        color, validated = colormaps["tab10"](index % 10), curve.drop_nulls("exact_match")
        left.plot(curve["step"], curve["loss"], color=color, linewidth=1)
        right.plot(
            validated["step"], validated["exact_match"], color=color, marker="o", label=f"seed {curve['seed'][0]}"
        )
    left.set_ylabel("training loss per target token")
    left.set_ylim(bottom=0)
    set_percent_axis(right, "validation exact match")
    right.legend()
    for axes in (left, right):
        axes.set(xlabel="step", xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return figure
