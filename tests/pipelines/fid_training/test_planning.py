"""The selection of questions and passages for training."""

from collections import Counter

import pytest

from distractor.errors import BadInputError
from distractor.pipelines.fid_training.examples import FidDataset
from distractor.pipelines.fid_training.planning import plan_training
from distractor.runs.staging import MappedQuestions
from distractor.settings import TrainSettings
from distractor.storage.locations import open_store
from support import causal
from support.questions import build_record, write_lines
from support.scripted import build_scripted_record, run_scripted_audit

RECORDS = [build_record(number, positives=3, negatives=6) for number in range(16)]


@pytest.fixture
def stage_training(tmp_path, tiny_reader):
    def stage(records=RECORDS, **overrides):
        data, store = write_lines(tmp_path / "data.jsonl", records), open_store(str(tmp_path / "out"))
        settings = TrainSettings.build(**{"data": data, "model": tiny_reader, "out": store.location} | overrides)
        plan = plan_training(settings, store)
        plan.stage(store)
        store.write(plan.training.KEY, plan.training.model_dump_json().encode())
        splits = plan.training.train, plan.training.dev
        return plan.training, *(list(MappedQuestions(store, s.inputs, tmp_path / f"{id(s)}")) for s in splits)

    return stage


def get_ids(questions):
    return {question.id for question in questions}


def test_defaults_match_the_paper(stage_training):
    settings = stage_training()[0].settings
    names = "learning_rate", "steps", "batch_size", "weight_decay", "warmup_steps", "validate_every", "passages"
    assert [getattr(settings, name) for name in names] == [5e-5, 15_000, 64, 0.01, 1000, 500, 100]
    assert (settings.passage_tokens, settings.end_token, round(69_985 * settings.dev_share, -1)) == (250, True, 8850)


def test_split_depends_only_on_question_text_and_keeps_duplicates_together(stage_training):
    _, train, dev = stage_training()
    assert (len(train), len(dev), len(get_ids(train) | get_ids(dev))) == (14, 2, 16)
    duplicates = [record | {"id": f"again {record['id']}", "ctxs": record["ctxs"][::-1]} for record in RECORDS]
    _, _, other_dev = stage_training([*duplicates, *RECORDS[::-1]], seeds=[5])
    assert get_ids(other_dev) == get_ids(dev) | {f"again {question_id}" for question_id in get_ids(dev)}


def test_excluded_questions_are_counted_by_reason(stage_training, tmp_path):
    late_positive = build_scripted_record(90, [0] * 9, positives_first=False)
    records = [*RECORDS, RECORDS[5], build_record(91) | {"answers": []}, late_positive]
    training, train, dev = stage_training(records, dev=write_lines(tmp_path / "dev.jsonl", RECORDS[:3]), passages=9)
    assert (len(train), len(dev)) == (13, 3)
    assert training.left_out == {
        "also in the validation file": 3,
        "repeats an earlier record": 1,
        "no usable answer": 1,
        "no positive among the top 9": 1,
    }


def test_each_epoch_yields_every_question_once_with_resampled_passages(stage_training):
    records = [record | {"answers": [*record["answers"], "other"]} for record in RECORDS]
    training, train, _ = stage_training(records, positives=1, negatives=2, negatives_by="random")
    first, same_seed, other_seed = (
        [FidDataset(train, None, training.settings, seed).sample_question(index) for index in range(28)]
        for seed in (1, 1, 2)
    )
    assert first == same_seed != other_seed
    assert get_ids(first[:14]) == get_ids(first[14:]) == get_ids(train)
    assert [question.id for question in first[:14]] != [question.id for question in first[14:]]
    assert {(len(question.positives), len(question.negatives), len(question.answers)) for question in first} == {
        (1, 2, 1)
    }
    assert len({question.passages for question in first}) > 24
    assert 5 < Counter(question.answers for question in first)["other",] < 23


@pytest.mark.parametrize(("negatives_by", "harms"), [("rank", ["1", "0"]), ("hardest", ["9", "5"])])
def test_negatives_are_selected_by_rank_or_hardest_first(stage_training, tmp_path, negatives_by, harms):
    records = [build_scripted_record(number, [1, 0, 5, 0.5, 9, 0.2]) for number in range(9)]
    # The audited records have different ids and passage order, and omit the last question.
    audited = [record | {"id": f"x{record['id']}", "ctxs": record["ctxs"][::-1]} for record in records[:8]]
    audit = (
        run_scripted_audit(tmp_path / "audit", audited, experiments="scores").location
        if negatives_by == "hardest"
        else None
    )
    training, train, dev = stage_training(records, negatives=2, negatives_by=negatives_by, audit=audit)
    sampled = FidDataset(train, None, training.settings, 0).sample_question(0)
    assert [sampled.get_passage(rank).text.split()[1] for rank in sampled.negatives] == harms
    assert len(sampled.positives) == 2
    assert training.left_out == ({"not in the audit": 1} if audit else {})
    assert [passage.text for passage in dev[0].passages] == [passage["text"] for passage in records[0]["ctxs"]]


def test_suspected_label_errors_are_excluded_from_negatives(stage_training, tmp_path):
    records = [
        build_scripted_record(number, [9, 1, 0, 0, 0]) | {"answers": ["gold", "wrong one"]} for number in range(4)
    ]
    audit = run_scripted_audit(tmp_path / "audit", records, experiments="scores").location
    _, train, _ = stage_training(records, negatives=2, negatives_by="hardest", audit=audit)
    assert [train[0].get_passage(rank).text.split()[1] for rank in train[0].negatives] == ["1", "0", "0", "0"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"negatives_by": "hardest", "negatives": 2}, "must be set together"),
        ({"negatives_by": "random"}, "how many to take"),
        ({"steps": 10, "warmup_steps": 11}, "longer than the training"),
        ({"seeds": "1, 1"}, "listed twice"),
        ({"limit": 1}, "no question left to train on"),
        ({"records": [build_record(0, positives=0)]}, "no positive among the top 100: 1"),
    ],
)
def test_invalid_training_configuration_is_rejected(stage_training, overrides, message):
    with pytest.raises(BadInputError, match=message):
        stage_training(**overrides)


def test_decoder_only_model_is_rejected(stage_training, tmp_path):
    with pytest.raises(BadInputError, match="decoder-only"):
        stage_training(model=causal.save_model(tmp_path / "llama"))
