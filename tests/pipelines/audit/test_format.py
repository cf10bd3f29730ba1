"""Stored work is keyed by these hashes. If one changes, every existing run directory is recomputed."""

from distractor.data.questions import parse_question
from distractor.experiments.trial import shuffle_ranks
from distractor.pipelines.audit.units import compute_unit_keys
from distractor.settings import ResultSettings


def test_hashes_match_format_version_one():
    passages = [{"title": "t", "text": "an oak"}, {"text": "élm"}]
    question = parse_question({"question": "who", "answers": ["oak"], "ctxs": passages})
    assert question.hash == "6c806a47c0368c786a150af7925f7c8b"
    assert compute_unit_keys("identity", None)["worst-first"] == "worst-first:429aad2f5c3d4d5f"
    assert shuffle_ranks(range(1, 7), question, ResultSettings(), "grid 0") == [6, 1, 4, 5, 3, 2]
