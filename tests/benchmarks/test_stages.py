from itertools import islice

import polars as pl
import stages

from distractor.data.question_cache import cache_questions
from distractor.data.questions import DataFile, parse_question
from support.questions import build_question, write_lines


def test_repetitions_have_new_texts_and_the_same_positives():
    question = build_question(0)
    repetitions = list(map(parse_question, islice(stages.generate_records([question], is_labelled=False), 4)))
    assert {repetition.positives for repetition in repetitions} == {question.positives}
    assert len({repetition.passages[0].text for repetition in repetitions}) == 4


def test_benchmark_times_a_whole_audit_and_reuses_its_parts(tmp_path, monkeypatch):
    records = islice(stages.generate_records([build_question(0), build_question(1)], is_labelled=True), 6)
    path = write_lines(tmp_path / "data.jsonl", records)
    monkeypatch.setattr("distractor.reporting.plotting.render_figure", lambda figure: {"svg": b"", "png": b""})
    for out in (tmp_path / "first", tmp_path / "second"):
        with cache_questions(DataFile(path)) as data:
            seconds = stages.measure_steps(data, out, tmp_path / "cache")
        assert seconds["total of the above"] > seconds["publishing"]
        assert pl.read_parquet(out / "scores.parquet").height == 6 * 4
        assert (out / "report.html").exists()
        monkeypatch.setattr(stages, "evaluate_stand_in", None)
