"""A shard streams through the reader, and is stored in parts."""

import pytest

from distractor.errors import BadInputError, WorkFailedError
from distractor.experiments.driver import QuestionWork
from distractor.pipelines.audit import evaluation
from distractor.pipelines.audit.parts import find_finished
from distractor.pipelines.audit.units import compute_unit_keys, list_units
from distractor.readers.registry import BACKENDS
from distractor.settings import AuditSettings
from distractor.storage.locations import open_store
from support.questions import build_question
from support.scripted import FunctionReader

BACKEND, UNIT_KEYS = BACKENDS["fid"], compute_unit_keys("identity", None)
QUESTIONS = list(map(build_question, range(150)))
UNITS = list_units(["scores"], has_positive=True)


def write_results(store, respond, is_asynchronous=False):
    reader, settings = FunctionReader(respond), AuditSettings(data="unused", reader="unused")
    reader.is_asynchronous = is_asynchronous
    evaluator = evaluation.Evaluator(BACKEND, reader, None, settings.apply_reader_defaults(BACKEND))
    return evaluation.write_results(store, UNIT_KEYS, evaluator, (QuestionWork(q, UNITS) for q in QUESTIONS))


@pytest.mark.parametrize("is_asynchronous", [False, True])
def test_every_unit_of_every_question_but_the_failed_one_is_stored(tmp_path, is_asynchronous):
    def respond(question, _):
        if question is QUESTIONS[70]:
            raise WorkFailedError("failed")
        return "oak"

    store = open_store(str(tmp_path))
    assert [*write_results(store, respond, is_asynchronous)] == [70]
    finished = {question_hash: set(units) for question_hash, units in find_finished(store, UNIT_KEYS).items()}
    assert finished == {question.hash: set(UNITS) for question in QUESTIONS if question is not QUESTIONS[70]}
    assert len(store.list_names("parts")) == 3


def test_failed_write_fails_the_shard(tmp_path):
    (tmp_path / "parts").touch()
    with pytest.raises(BadInputError, match="Cannot write"):
        write_results(open_store(str(tmp_path)), lambda *_: "oak")
