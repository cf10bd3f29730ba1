"""Compare runs with a baseline on their common questions, joined by question text rather than id."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from distractor.errors import BadInputError
from distractor.experiments.trial import ALL
from distractor.pipelines.audit.analysis import features
from distractor.pipelines.audit.analysis.accuracy import list_depths
from distractor.pipelines.audit.analysis.rows import StoredRows
from distractor.pipelines.compare.gate import run_gate
from distractor.pipelines.compare.measures import (
    COST,
    Measure,
    MeasureKind,
    Measures,
    add_question_keys,
    compute_measures,
    find_copy_counts,
    pair_values,
)
from distractor.settings import CompareSettings
from distractor.stats.intervals import (
    DIFFERENCE_BOUNDS,
    MIN_QUESTIONS,
    PROPORTION_BOUNDS,
    bootstrap_means,
    compute_paired_p_value,
    correct_p_values,
    prefix_estimate_columns,
)

_AGREEMENT_QUANTILES = [0.05, 0.5, 0.95]


def compare_runs(
    runs: Mapping[str, StoredRows], cutoff: float, settings: CompareSettings
) -> dict[str, pl.DataFrame | None]:
    """Return the tables by name. A question that any reader was trained on is excluded from every run."""
    training_keys = frozenset[str]().union(*(rows.training_keys for rows in runs.values()))
    runs = {name: rows.exclude(training_keys) for name, rows in runs.items()}
    depths = list_depths(
        pl.concat(rows.select_finished("depth").select("n_positives", "n_negatives") for rows in runs.values())
    )
    measured_depths = sorted({*depths[:-1], *map(str, settings.top_k)} - {ALL}, key=int)
    copies = [set(find_copy_counts(rows)) for rows in runs.values()]
    # Shares of hard negatives are comparable only if all runs use the same copy count and score type.
    kinds = {(max(counts, default=0), rows.has_likelihoods) for counts, rows in zip(copies, runs.values(), strict=True)}
    shared_cutoff = cutoff if len(kinds) == 1 and all(*kinds) else None
    measures = {
        name: compute_measures(rows, [*measured_depths, ALL], shared_cutoff, max(set.intersection(*copies), default=0))
        for name, rows in runs.items()
    }
    baseline, *candidates = runs.values()
    for name, rows in zip(list(runs)[1:], candidates, strict=True):
        if not set(baseline.questions["question_key"]) & set(rows.questions["question_key"]):
            exclusion_note = f", apart from {len(training_keys):,} that a reader was trained on" * bool(training_keys)
            raise BadInputError(f"{name} has no question in common with the baseline{exclusion_note}.")
    training_counts = [rows.all_questions.height - rows.questions.height for rows in runs.values()]
    return {
        "runs": pl.DataFrame(
            {"run": list(runs), "location": [rows.store.location for rows in runs.values()], "metric": baseline.metric}
            | {"training_questions": training_counts}
        ),
        "gate": run_gate(runs, measures, settings),
        "differences": _compute_differences(measures),
        "depth": _compute_depth_curves(measures, depths),
        **_compute_agreement(runs),
    }


def _compute_differences(measures: Mapping[str, Measures]) -> pl.DataFrame | None:
    """Return candidate minus baseline for every shared measure. p-values are corrected over all rows."""
    (_, baseline), *candidates = measures.items()
    rows = []
    for measure in baseline:
        bounds = DIFFERENCE_BOUNDS if measure == COST else PROPORTION_BOUNDS
        for name, candidate in candidates:
            if measure not in candidate:
                continue
            values = pair_values(baseline[measure], candidate[measure]).drop_nulls().drop("question_key").to_numpy()
            if not len(values):
                continue
            change = values[:, 1] - values[:, 0]
            columns = [
                pl.DataFrame(measure.to_row() | {"run": name}),
                prefix_estimate_columns(bootstrap_means(values[:, :1], bounds), "baseline"),
                bootstrap_means(values[:, 1:], bounds),
                prefix_estimate_columns(bootstrap_means(change[:, None], DIFFERENCE_BOUNDS), "change"),
            ]
            p_value = compute_paired_p_value(change) if len(change) >= MIN_QUESTIONS else None
            rows.append(pl.concat(columns, how="horizontal").with_columns(p=pl.lit(p_value, pl.Float64)))
    return (table := pl.concat(rows)).with_columns(p_corrected=correct_p_values(table["p"])) if rows else None


def _compute_depth_curves(measures: Mapping[str, Measures], depths: Sequence[str]) -> pl.DataFrame | None:
    """Return accuracy and recall by depth for each run that has them, on the questions that all those runs answered."""
    measures = {name: run for name, run in measures.items() if Measure(MeasureKind.ACCURACY_AT_DEPTH, ALL) in run}
    rows = []
    for depth in depths if len(measures) > 1 else ():
        accuracy_measure = Measure(MeasureKind.ACCURACY_AT_DEPTH, depth)
        recall_measure = Measure(MeasureKind.RECALL_AT_DEPTH, ALL if depth == "0" else depth)
        keys = [set(run[accuracy_measure].drop_nulls()["question_key"]) for run in measures.values()]
        is_common = pl.col("question_key").is_in(list(set.intersection(*keys)))
        for name, run in measures.items():
            accuracy, recall = (
                run[measure].filter(is_common).sort("question_key").select("value").to_numpy()
                for measure in (accuracy_measure, recall_measure)
            )
            estimates = bootstrap_means(accuracy, PROPORTION_BOUNDS)
            recalls = prefix_estimate_columns(bootstrap_means(recall * (depth != "0"), PROPORTION_BOUNDS), "recall")
            rows.append(pl.DataFrame({"run": name, "depth": depth}).hstack(estimates).hstack(recalls))
    return pl.concat(rows) if rows else None


def _compute_agreement(runs: Mapping[str, StoredRows]) -> dict[str, pl.DataFrame | None]:
    """Return the tables of the paper's Figure 4: the agreement between runs on each negative's score."""
    (_, baseline), *candidates = runs.items()
    table_parts: dict[str, list[pl.DataFrame]] = {"agreement": [], "agreement_quantiles": [], "agreement_sample": []}
    for label, rows in candidates:
        pairs = _pair_scores(baseline, rows)
        if pairs.is_empty():
            continue
        x, y, question_indices = (pairs[column].to_numpy() for column in ("baseline", "score", "question_index"))
        sample = pairs.select("baseline", "score")[np.random.default_rng(0).permutation(len(x))[:3000]]
        tables = (
            features.compute_agreement(x, y, question_indices),
            features.compute_binned_quantiles(x, y, question_indices, _AGREEMENT_QUANTILES),
            sample,
        )
        for name, table in zip(table_parts, tables, strict=True):
            if table is not None:
                table_parts[name].append(table.select(pl.lit(label).alias("run"), pl.all()))
    return {name: pl.concat(tables) if tables else None for name, tables in table_parts.items()}


def _pair_scores(baseline: StoredRows, candidate: StoredRows) -> pl.DataFrame:
    """Return the columns `baseline` and `score` for each negative that both runs scored, sorted by question."""
    keys = ["question_key", "passage_key"]
    first, second = (
        add_question_keys(rows, rows.scan_scores().drop_nulls("relative_score"))
        .group_by(keys)
        .agg(pl.col("relative_score").mean().alias(name))
        for rows, name in ((baseline, "baseline"), (candidate, "score"))
    )
    return first.join(second, on=keys).sort(keys).with_columns(question_index=pl.col("question_key").rle_id()).collect()
