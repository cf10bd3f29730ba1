from distractor.data.questions import parse_question
from distractor.experiments.driver import QuestionWork
from distractor.models.checkpoint import resolve_checkpoint
from distractor.pipelines.audit import evaluation
from distractor.pipelines.audit.estimate import estimate_audit
from distractor.pipelines.audit.units import VISIBILITY
from distractor.readers.fid.backend import FidBackend
from distractor.settings import AuditSettings
from support.questions import build_record, write_lines


def test_answer_is_cut_off_only_if_truncation_removes_every_occurrence(tiny_reader):
    texts = ["oak", "oak " + "elm " * 9 + "oak", "elm " * 9 + "oak", "elm " * 9]
    question = parse_question({"question": "ash", "answers": ["oak", "é"], "ctxs": [{"text": text} for text in texts]})
    settings = AuditSettings(data="unused", reader="unused", passage_tokens=10)
    evaluator = evaluation.load_evaluator(FidBackend(), resolve_checkpoint(str(tiny_reader)), None, settings)
    assert evaluator.evaluate_all([QuestionWork(question, [VISIBILITY])]) == [
        {VISIBILITY: [{"truncated": [2, 3, 4], "answer_cut_off": [3], "unknown_tokens": True}]}
    ]


def test_a_dry_run_counts_contexts_and_tokens_and_writes_nothing(tmp_path, tiny_reader):
    data = write_lines(tmp_path / "data", [build_record(number) for number in range(12)])
    overrides = {"experiments": "scores,copies", "sentence_model": "", "passage_tokens": 8, "limit": 10}
    estimate = estimate_audit(AuditSettings.build(data=data, reader=tiny_reader, out=tmp_path / "run", **overrides))
    assert (estimate.questions, estimate.contexts, estimate.tokens) == (10, 10 * (1 + 4 * 7), 10 * 6 * 8)
    assert estimate.timed_sample.seconds > 0
    assert estimate.timed_sample.peak_bytes > 1e8
    assert not (tmp_path / "run").exists()
