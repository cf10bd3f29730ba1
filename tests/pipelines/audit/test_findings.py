"""The report starts with the measured result, or states why nothing could be measured."""

import pytest

from distractor.pipelines.audit.report.page import write_audit_report
from distractor.pipelines.audit.report.review import review_run
from distractor.readers.protocol import FinishReason, Response
from distractor.storage.tables import read_tables
from support.scripted import build_scripted_record, run_answer_only, run_scripted_audit

RECORDS = [build_scripted_record(number, [0, 0, 0, 0, 9 * (number % 2)], positives=1) for number in range(20)]


def answer_unless_harmed(question, passages):
    text = " ".join(passage.text for passage in passages)
    return "gold" if "gold" in text and "harm 9" not in text else "wrong"


@pytest.mark.parametrize("kind", ["fid", "causal", "endpoint"])
def test_report_starts_with_the_cost_of_all_negatives_for_every_backend(tmp_path, kind):
    if kind == "endpoint":
        store = run_answer_only(tmp_path / "run", RECORDS, answer_unless_harmed)
    else:
        store = run_scripted_audit(tmp_path / "run", RECORDS, kind=kind)
    assert read_tables(store)["copies"]["change"][-1] == pytest.approx(-0.1)
    assert (
        "all of a question's negatives to all its positives takes accuracy from 100.0% to 50.0%"
        in write_audit_report(store)[0]
    )


def test_the_mean_over_single_negatives_does_not_replace_the_total_cost(tmp_path):
    store = run_scripted_audit(tmp_path / "run", RECORDS, experiments="scores")
    assert write_audit_report(store)[0].startswith("Not measured for all negatives together")


@pytest.mark.parametrize("experiments", ["scores,copies,depth,position", "depth", "grid"])
def test_near_zero_accuracy_is_reported_with_sample_replies(tmp_path, experiments):
    def respond(question, passages):
        return "gold" if question.id == "q000" else "<b>Aurum</b>"

    store = run_answer_only(tmp_path / "run", RECORDS, respond, experiments=experiments)
    headline, example, *others = write_audit_report(store)
    assert (headline.startswith("Nothing could be measured"), "right on 1 of 20" in headline) == (True, True)
    assert example == "Gold: “gold”. Reply: “<b>Aurum</b>”."
    page = store.read("report.html").decode()
    assert "<td>gold</td><td>&lt;b&gt;Aurum&lt;/b&gt;</td>" in page
    assert "negatives are hard" not in page + " ".join(others)


def test_unfinished_replies_are_not_reported_as_incorrect(tmp_path):
    store = run_answer_only(tmp_path / "run", RECORDS, lambda *_: Response(None, "Hmm", FinishReason.UNFINISHED))
    assert "the reader gives no finished reply" in write_audit_report(store)[0]


def test_negatives_with_only_unfinished_replies_are_not_hard(tmp_path):
    def respond(question, passages):
        has_only_positives = all(passage.is_positive for passage in passages)
        return "gold" if has_only_positives else Response(None, "Hmm", FinishReason.UNFINISHED)

    store = run_answer_only(tmp_path / "run", RECORDS, respond)
    findings = write_audit_report(store)
    assert findings[0] == "Not measured for all negatives together: 20 questions had no graded reply to compare."
    assert "Not measured: the contexts of too many depths were left out." in findings
    assert not {"score_summary", "hardest_negatives"} & read_tables(store).keys()
    assert any("unfinished" in finding and "100 of 120 in scores" in finding for finding in findings)


def test_one_refused_negative_does_not_remove_its_question_from_the_copies(tmp_path):
    def respond(question, passages):
        is_refused = sum(passage.text.endswith("wrong 0") for passage in passages) == 4
        return Response(None, None, FinishReason.REFUSED) if is_refused else answer_unless_harmed(question, passages)

    copies = read_tables(run_answer_only(tmp_path / "run", RECORDS, respond))["copies"]
    assert copies.select("estimate", "questions").rows() == [(1, 20), *[(1 - 0.5 / 4, 20)] * 3]


def test_only_negatives_that_flip_a_correct_answer_rank_first_as_distraction(tmp_path):
    already_incorrect = [build_scripted_record(number, [50]) | {"answers": ["harm 0"]} for number in range(3)]
    records = [*already_incorrect, *(build_scripted_record(number, [0.1, 0.1, 3]) for number in range(3, 6))]
    hardest = read_tables(run_scripted_audit(tmp_path / "run", records, experiments="scores"))["hardest_negatives"]
    assert hardest.select("score", "mark").head(6).rows() == [(-3, "distraction")] * 3 + [(-50, "already wrong")] * 3


def test_training_questions_are_stored_but_excluded_from_every_table(tmp_path):
    training_records = [record | {"question": f"The {record['question'].upper()}?"} for record in RECORDS[1:10:2]]
    store = run_scripted_audit(tmp_path / "run", RECORDS, training_records=training_records)
    tables, findings = read_tables(store), write_audit_report(store)
    assert {count for name in ("cost", "depth", "grid", "score_summary") for count in tables[name]["questions"]} == {15}
    assert (tables["cost"]["change"][1], tables["hardest_negatives"].height) == (pytest.approx(-1 / 3), 5)
    assert any("trained or validated on 5 of the audited questions" in finding for finding in findings)
    assert review_run(store.location)[0].startswith("Wrote 5 changed answers")


def test_a_perfect_multi_hop_reader_is_correct_at_every_position(tmp_path):
    def build_record(number):
        titles = ["bridge", "first", "second", "final"]
        record = {"question": f"q{number}", "answer": "gold", "supporting_facts": [["bridge", 0], ["final", 0]]}
        return record | {"context": [[title, [f"{title} {number}"]] for title in titles]}

    def respond(question, passages):
        return "gold" if {"bridge", "final"} <= {passage.title for passage in passages} else "wrong"

    store = run_answer_only(
        tmp_path / "run", list(map(build_record, range(10))), respond, experiments="position,grid,depth"
    )
    tables = read_tables(store)
    assert set(tables["position"]["estimate"]) == set(tables["grid"]["estimate"]) == {1}
    assert tables["depth"]["recall"].to_list() == tables["depth"]["estimate"].to_list() == [0, 0, 0, 0, 1]


def test_unranked_passages_produce_no_depth_recommendation(tmp_path):
    records = [
        {"question": f"q{n}", "answer": "gold", "positives": ["gold"], "negatives": ["harm 9"]} for n in range(12)
    ]
    findings = write_audit_report(run_answer_only(tmp_path / "run", records, answer_unless_harmed))
    assert [finding for finding in findings if "highest" in finding or "ranking" in finding] == [
        "Not measured: the file lists positives and negatives apart, so it has no retriever's ranking to cut."
    ]


def test_one_part_of_a_multi_part_answer_is_incorrect(tmp_path):
    record = {"question": "q", "answers": [["gold"], ["lead"]], "contexts": ["gold", "lead", "tin"]}
    store = run_answer_only(tmp_path / "run", [record], lambda _, passages: " and ".join(p.text for p in passages))
    assert read_tables(store)["depth"]["estimate"].to_list() == [0, 0, 1, 1]
