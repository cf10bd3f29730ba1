"""The paper's claims, evaluated on scripted readers."""

import pytest

from distractor.pipelines.audit.analysis.all_tables import compute_tables
from distractor.pipelines.audit.analysis.rows import StoredRows
from distractor.pipelines.paper.claims import PooledRows, evaluate_claims
from distractor.settings import ReportSettings
from support.scripted import build_scripted_record, run_scripted_audit


def run_study(directory, *harms):
    """Return the tables and claims of a study with one seed per list in `harms`."""
    first, *others = (
        run_scripted_audit(
            directory / str(seed),
            [build_scripted_record(n, seed_harms) for n in range(16)],
            experiments="grid,worst-first",
            draws=1,
        )
        for seed, seed_harms in enumerate(harms)
    )
    rows = PooledRows(first, others=list(map(StoredRows, others)))
    tables = compute_tables(rows, ReportSettings())
    return tables, evaluate_claims(rows, {name: table for name, table in tables.items() if table is not None})


def test_seeds_are_averaged_and_each_claim_gets_yes_no_or_unclear(tmp_path):
    tables, claims = run_study(tmp_path, [0.5] * 99 + [9], [0.5] * 99 + [2])
    assert claims["appears"].to_list() == ["yes", "unclear", "yes", "yes", "yes", "yes"]
    assert claims["estimate"].gather([0, 1, 2, 4]).to_list() == pytest.approx([-0.5, 0, -0.005, 0.99])
    assert claims["paper"].to_list()[:3] == [f"\N{MINUS SIGN}{points}" for points in (12.0, 24.0, 12.3)]
    assert tables["prevalence"].filter(threshold=ReportSettings().hard_cutoff)["estimate"].item() == 0.5


def test_uniformly_harmful_negatives_do_not_support_the_worst_negatives_claim(tmp_path):
    assert run_study(tmp_path, [5] * 30)[1]["appears"].to_list()[3:] == ["unclear", "no"]
