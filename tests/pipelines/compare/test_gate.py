"""The release gate passes a candidate only on measures that it has tested."""

import pytest
from typer.testing import CliRunner

from distractor.cli.main import app
from distractor.errors import BadInputError
from distractor.pipelines.compare.publishing import write_comparison
from distractor.readers.protocol import FinishReason, Response
from distractor.settings import CompareSettings
from distractor.storage.locations import open_store
from distractor.storage.tables import read_tables
from support.scripted import build_scripted_record, run_answer_only

TOP_1, ALL, COST = "accuracy with the top passage", "accuracy with all retrieved passages", "cost of all negatives"


@pytest.fixture
def run_audit(tmp_path):
    def run(name, count=25, failing=(), failure="wrong", is_reversed=False, **overrides):
        """The reader is correct given a positive, but returns `failure` given a negative of a question in `failing`."""

        def respond(question, passages):
            labels = {passage.is_positive for passage in passages}
            if False in labels and int(question.id[1:]) in failing:
                return failure
            return "gold" if True in labels else "no idea"

        records = [
            build_scripted_record(n, [n, n + 1], positives=1, positives_first=not is_reversed) for n in range(count)
        ]
        return run_answer_only(
            tmp_path / name, records, respond, **{"experiments": "scores,depth"} | overrides
        ).location

    return run


@pytest.fixture
def compare_runs(tmp_path):
    def run_comparison(*runs, **settings):
        store = open_store(str(tmp_path / "compared"))
        findings, verdict = write_comparison(runs, store, CompareSettings.build(**settings))
        return verdict, dict(read_tables(store)["gate"].select("measure", "outcome").rows()), " ".join(findings)

    return run_comparison


def test_reversed_ranking_is_worse_despite_equal_accuracy_at_full_depth(run_audit, compare_runs, tmp_path):
    old, new = run_audit("old"), run_audit("new", is_reversed=True)
    assert compare_runs(old, new)[:2] == ("worse", {TOP_1: "fell", ALL: "passed", COST: "passed"})
    curves = read_tables(open_store(str(tmp_path / "compared")))["depth"]
    assert curves.filter(run="new").select("depth", "estimate", "recall").rows() == [
        *((depth, 0, 0) for depth in "012"),
        ("all", 1, 1),
    ]
    assert (tmp_path / "compared/figures/depth.png").exists()
    assert compare_runs(old, new, top_k=[3])[:2] == (
        "not worse",
        {"accuracy with the top 3 passages": "passed", COST: "passed"},
    )


def test_worse_ranking_fails_when_baseline_is_best_at_full_depth(compare_runs, tmp_path):
    def respond(question, passages):
        return "gold" if any(passage.is_positive for passage in passages) else "no idea"

    runs = [
        run_answer_only(
            tmp_path / name, [build_scripted_record(n, [0, 0], 1, n < first_count) for n in range(30)], respond
        ).location
        for name, first_count in (("old", 10), ("new", 0))
    ]
    assert compare_runs(*runs)[:2] == ("worse", {TOP_1: "fell", ALL: "passed", COST: "passed"})


def test_measure_is_gated_when_baseline_excluded_most_questions(run_audit, compare_runs):
    old = run_audit("old", failing=range(14), failure=Response(None, None, FinishReason.PROMPT_TRUNCATED))
    assert compare_runs(old, run_audit("new", failing=range(25)))[1][ALL] == "fell"


def test_large_regression_on_few_questions_fails(run_audit, compare_runs):
    verdict, outcomes, findings = compare_runs(run_audit("old", failing=range(3)), run_audit("new", failing=range(9)))
    assert (verdict, outcomes[ALL], outcomes[COST]) == ("worse", "fell", "fell")
    assert f"the {ALL} fell by 24.0 points on 25 common questions" in findings


def test_insignificant_regression_is_undecided_and_reports_sufficient_sample_size(run_audit, compare_runs):
    old, new = run_audit("old"), run_audit("new", failing=range(2))
    verdict, outcomes, findings = compare_runs(old, new)
    assert (verdict, outcomes[ALL], "About 110 questions would decide it" in findings) == (
        "undecided",
        "not significant",
        True,
    )
    assert compare_runs(old, new, tolerance=8)[0] == "not worse"
    assert compare_runs(run_audit("old-110", 110), run_audit("new-110", 110, failing=range(9)))[0] == "worse"


@pytest.mark.parametrize(
    ("experiments", "missing"), [("scores", [TOP_1, ALL, COST]), ("depth", [COST]), ("position", [TOP_1, ALL, COST])]
)
def test_a_measure_that_the_candidate_lacks_leaves_the_gate_undecided(run_audit, compare_runs, experiments, missing):
    verdict, outcomes, _ = compare_runs(run_audit("old"), run_audit("new", experiments=experiments))
    assert (verdict, [name for name in outcomes if outcomes[name] == "missing"]) == ("undecided", missing)


def test_runs_without_any_gated_measure_do_not_pass(run_audit, compare_runs):
    assert compare_runs(run_audit("old", experiments="scores"), run_audit("new", experiments="scores"))[:2] == (
        "undecided",
        {},
    )


@pytest.mark.parametrize("count", [5, 25])
@pytest.mark.parametrize("reason", [FinishReason.TOO_LONG, FinishReason.UNFINISHED])
def test_excluded_candidate_replies_cannot_hide_a_regression(run_audit, compare_runs, reason, count):
    verdict, outcomes, _ = compare_runs(
        run_audit("old"), run_audit("new", failing=range(count), failure=Response(None, None, reason))
    )
    assert (verdict, outcomes) == ("undecided", {TOP_1: "passed", ALL: "replies left out", COST: "replies left out"})


def test_baseline_with_zero_accuracy_leaves_the_gate_undecided(compare_runs, tmp_path):
    records = [build_scripted_record(number, [0]) for number in range(12)]
    runs = [run_answer_only(tmp_path / name, records, lambda *_: "wrong").location for name in ("old", "new")]
    assert compare_runs(*runs)[0] == "undecided"


def test_training_questions_of_either_reader_are_excluded_from_both_runs(run_audit, compare_runs):
    training_records = [build_scripted_record(number, []) for number in range(10)]
    old = run_audit("old", failing=range(10))
    _, _, findings = compare_runs(old, run_audit("new", training_records=training_records))
    assert "does not differ clearly from old on any measure that both have, on 15 common questions" in findings
    assert "trained or validated on 10 questions" in findings
    with pytest.raises(BadInputError, match="apart from 10 that a reader was trained on"):
        compare_runs(old, run_audit("all-seen", 10, training_records=training_records))


@pytest.mark.parametrize(
    ("options", "exit_code"), [("", 2), ("--tolerance 10", 0), ("--top-k 1 --top-k all", 2), ("--top-k 4", 2)]
)
def test_compare_command_exit_code(run_audit, prefect_server, tmp_path, options, exit_code):
    arguments = ["compare", run_audit("old"), run_audit("new", failing=range(2)), "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(app, ["--verbose", *arguments, "--fail-if-worse", *options.split()])
    assert getattr(result.exception, "exit_code", result.exit_code) == exit_code
    assert ("Gate:" in result.stdout) == ("4" not in options)
