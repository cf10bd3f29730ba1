"""The tables of a multiple-choice study, from its items and its per-item predictions."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from distractor.data.items import Item
from distractor.stats import significance
from distractor.stats.intervals import Array, bootstrap_means, compute_paired_p_value, prefix_estimate_columns

FACTORS = ("model", "method", "format")
_MAX_OPTIONS = 200  # rows of the fooling_options table


def select_settings(settings: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
    """Add each setting's best dev epoch (the latest on ties). `selected` marks each system's best setting."""
    dev_scores = predictions.filter(split="dev").group_by("setting", "epoch").agg(dev_accuracy=pl.col("correct").mean())
    best_epochs = dev_scores.sort("dev_accuracy", "epoch").group_by("setting").last()
    table = settings.join(best_epochs, on="setting", maintain_order="left")
    return table.with_columns(selected=pl.col("dev_accuracy").rank("ordinal", descending=True).over("system") == 1)


def compute_study_tables(
    settings: pl.DataFrame, predictions: pl.DataFrame, items: Sequence[Item], split: str
) -> dict[str, pl.DataFrame | None]:
    """Return the tables by name. `items` are the items of `split`, in the order of each epoch's predictions."""
    settings = select_settings(settings, predictions)
    systems = settings.filter("selected").drop("selected")
    frames = [predictions.filter(split=split, setting=s, epoch=e) for s, e in systems.select("setting", "epoch").rows()]
    correct = np.column_stack([frame["correct"].to_numpy() for frame in frames]).astype(float)
    chosen = np.column_stack([frame["choice"].to_numpy() for frame in frames])
    systems = systems.hstack(_compute_rates(correct)).with_columns(split=pl.lit(split))

    groups = [(factor, group) for factor in FACTORS for group in _group_by_factor(factor, systems)]
    names = systems["system"]
    table_parts = {
        "groups": [
            _test_group(names[group], correct[:, group]).with_columns(factor=pl.lit(factor), group=index)
            for index, (factor, group) in enumerate(groups)
        ],
        "pairs": [
            _compare_to_first(names[group], correct[:, group]).with_columns(factor=pl.lit(factor), group=index)
            for index, (factor, group) in enumerate(groups)
        ],
        "interactions": list(_compute_interactions(systems, correct)),
        "types": list(_compute_type_rates(items, names, chosen)),
    }
    tables = {name: pl.concat(parts) if parts else None for name, parts in table_parts.items()}
    if (interactions := tables["interactions"]) is not None:
        tables["interactions"] = interactions.with_columns(
            p_corrected=significance.apply_benjamini_hochberg(interactions["p"].to_numpy())
        )
    tables["fooling_options"] = _rank_wrong_options(items, names, chosen)
    return tables | {"settings": settings, "systems": systems}


def _compute_rates(outcomes: Array) -> pl.DataFrame:
    total = len(outcomes)
    rows = [
        (n, total, n / total, *significance.compute_binomial_interval(n, total)) for n in map(int, outcomes.sum(axis=0))
    ]
    return pl.DataFrame(rows, ["count", "out_of", "estimate", "low", "high"], orient="row")


def _group_by_factor(factor: str, systems: pl.DataFrame) -> list[list[int]]:
    other_factors = [name for name in FACTORS if name != factor]
    groups = systems.with_row_index().group_by(other_factors, maintain_order=True).agg("index")["index"].to_list()
    return [group for group in groups if len(group) > 1]


def _test_group(names: pl.Series, outcomes: Array) -> pl.DataFrame:
    """Return one row per system. The group-level test statistics are repeated in every row."""
    table = _compute_rates(outcomes).insert_column(0, names)
    if len(names) == 1:
        return table
    counts = table["count"].to_list()
    tests = (*significance.compute_chi_square(counts, len(outcomes)), *significance.compute_cochran_q(outcomes))
    table = table.hstack(significance.compute_adjusted_residuals(counts, len(outcomes)))
    return table.with_columns(**dict(zip(("chi_square", "chi_square_p", "cochran_q", "cochran_p"), tests, strict=True)))


def _compare_to_first(names: pl.Series, correct: Array) -> pl.DataFrame:
    changes, counts = correct[:, 1:] - correct[:, :1], correct.sum(axis=0).astype(int).tolist()
    statistics, p_values = zip(
        *(significance.compute_chi_square([counts[0], n], len(correct)) for n in counts[1:]), strict=True
    )
    paired = [compute_paired_p_value(column) for column in changes.T]
    table = pl.DataFrame({"system": names[1:], "against": names[0], "chi_square": statistics, "chi_square_p": p_values})
    return table.hstack(prefix_estimate_columns(bootstrap_means(changes, (-1, 1)), "change")).with_columns(
        chi_square_p_corrected=significance.apply_benjamini_hochberg(p_values),
        mcnemar_p=pl.Series(paired),
        mcnemar_p_corrected=significance.apply_benjamini_hochberg(paired),
    )


def _compute_interactions(systems: pl.DataFrame, correct: Array) -> Iterator[pl.DataFrame]:
    """Yield paired differences of differences: the in-document gain of one model minus that of another."""
    gains = {}
    for group in _group_by_factor("format", systems):
        in_doc, separate = sorted(group, key=lambda index: systems["format"][index])
        gains[systems["model"][in_doc], systems["method"][in_doc]] = correct[:, in_doc] - correct[:, separate]
    for first, second in combinations(gains, 2):
        if first[1] == second[1]:
            difference = gains[second] - gains[first]
            yield prefix_estimate_columns(bootstrap_means(difference[:, None], (-2, 2)), "change").with_columns(
                model=pl.lit(second[0]),
                against=pl.lit(first[0]),
                method=pl.lit(first[1]),
                p=compute_paired_p_value(difference),
            )


def _compute_type_rates(items: Sequence[Item], names: pl.Series, chosen: Any) -> Iterator[pl.DataFrame]:
    """Yield Table 3: for each type of wrong option, how often each system chose it."""
    outcomes_by_type: dict[str, list[Any]] = {}
    for item, choices in zip(items, chosen, strict=True):
        for option, labels in enumerate(item.types):
            for label in labels:
                outcomes_by_type.setdefault(label, []).append(choices == option)
    for label in sorted(outcomes_by_type):
        yield _test_group(names, np.array(outcomes_by_type[label], float)).with_columns(type=pl.lit(label))


def _rank_wrong_options(items: Sequence[Item], names: pl.Series, chosen: Any) -> pl.DataFrame | None:
    """Return the wrong options that the most systems chose, or None if no system chose one."""
    rows = [
        {"item_id": item.id, "option": option, "fooled": int((choices == option).sum())}
        | {
            "systems": names.filter(choices == option).to_list(),
            "types": ", ".join(item.types[option] if item.types else ()),
        }
        | {"doc": item.doc, "query": item.query, "text": item.options[option], "answer": item.options[item.answer or 0]}
        for item, choices in zip(items, chosen, strict=True)
        for option in np.unique(choices).tolist()
        if not item.is_correct(option)
    ]
    return pl.DataFrame(rows).sort("fooled", descending=True, maintain_order=True).head(_MAX_OPTIONS) if rows else None
