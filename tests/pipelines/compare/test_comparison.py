import pytest
from typer.testing import CliRunner

from distractor.cli.main import app
from distractor.errors import BadInputError
from distractor.pipelines.compare.publishing import write_comparison
from distractor.storage.locations import open_store
from distractor.storage.tables import read_tables
from support.scripted import build_scripted_record, run_scripted_audit


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")

    def run_audit(name, records):
        return run_scripted_audit(directory / name, records, experiments="scores,depth").location

    # The worse run has different ids and order, and an extra hard negative in 12 of the 30 common questions.
    worse = [build_scripted_record(n, [n / 50, 1 + n / 50] + [5] * (n < 12)) | {"id": f"other-{n}"} for n in range(30)]
    return {
        "old": run_audit("old", [build_scripted_record(n, [n / 50, 1 + n / 50]) for n in range(35)]),
        "worse": run_audit("worse $x^$ <b>", [record | {"ctxs": record["ctxs"][::-1]} for record in reversed(worse)]),
        "few": run_audit("few", worse[:5]),
        "disjoint": run_audit("disjoint", [build_scripted_record(99, [0])]),
    }


def test_differences_are_paired_on_common_questions_and_corrected(runs, tmp_path):
    store = open_store(str(tmp_path))
    findings, verdict = write_comparison([runs["old"], runs["worse"]], store)
    tables = read_tables(store)
    row = tables["differences"].filter(measure="accuracy with all retrieved passages").row(0, named=True)
    assert (row["baseline"], row["estimate"], row["change"], row["questions"]) == (1, 0.6, -0.4, 30)
    assert row["p"] == pytest.approx(2 / 2**12)
    assert row["p"] < row["p_corrected"] < row["p"] * tables["differences"].height
    assert tables["agreement"].select("estimate", "negatives").rows() == [(pytest.approx(1), 60)]
    assert (verdict, findings[-1]) == ("worse", "The runs differ in: data.")
    assert store.exists("figures/agreement.png")
    assert "worse $x^$ &lt;b&gt;" in store.read("report.html").decode()


@pytest.mark.parametrize(
    ("names", "gate", "exit_code"),
    [("old worse", False, 0), ("old worse", True, 1), ("worse old", True, 0), ("old few", True, 2)],
)
def test_fail_if_worse_gates_on_the_candidate(prefect_server, runs, tmp_path, names, gate, exit_code):
    arguments = ["--verbose", "compare", *(runs[name] for name in names.split()), "--out", str(tmp_path)]
    result = CliRunner().invoke(app, arguments + ["--fail-if-worse"] * gate, catch_exceptions=False)
    assert (result.exit_code, "Report:" in result.stdout) == (exit_code, True)


@pytest.mark.parametrize(
    ("names", "message"),
    [("old", "two or more"), ("old old", "two or more"), ("old disjoint", "no question in common")],
)
def test_incomparable_runs_are_rejected(runs, tmp_path, names, message):
    with pytest.raises(BadInputError, match=message):
        write_comparison([runs[name] for name in names.split()], open_store(str(tmp_path)))


def test_a_comparison_never_overwrites_a_run(runs):
    with pytest.raises(BadInputError, match="is not empty and has no"):
        write_comparison([runs["old"], runs["worse"]], open_store(runs["old"]))
