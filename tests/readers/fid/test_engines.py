"""The fast engine, with its portable operators, against the reference."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from distractor.data.questions import DataFile
from distractor.demo.sample import DATA
from distractor.errors import WorkFailedError
from distractor.models import kernels
from distractor.models.precision import create_autocast
from distractor.readers.fid.budget import CPU_BUDGET, MAX_GPU_BUDGET, Budget
from distractor.readers.fid.reader import DecodeTask, QuestionInputs
from distractor.readers.protocol import Request, RequestGroup
from support import tiny
from support.fid import assert_same_responses, build_requests, draw_case, evaluate_batch, load_fid
from support.questions import build_question
from support.readers import evaluate_question

BUDGETS = [
    CPU_BUDGET,
    MAX_GPU_BUDGET,
    Budget(1, 1, 1, 1, 1, 1),
    Budget(batch_tokens=1, cache_tokens=45, encoder_rows=40, decoder_rows=9, answer_rows=4, logit_rows=3),
]


@pytest.fixture(scope="module", params=tiny.VARIANTS)
def readers(request, tmp_path_factory):
    directory = tiny.save_reader(tmp_path_factory.mktemp("variant"), request.param)
    return load_fid(directory), load_fid(directory, engine="reference")


@given(cases=st.lists(draw_case(), min_size=1, max_size=3), budget=st.sampled_from(BUDGETS))
def test_fast_equals_reference_on_every_variant_at_any_batching(readers, cases, budget):
    fast, reference = readers
    fast.engine.budget = budget
    for actual, case in zip(evaluate_batch(fast, cases), cases, strict=True):
        assert_same_responses(actual, evaluate_question(reference, *case))


@pytest.mark.parametrize("budget", BUDGETS)
def test_contexts_that_finish_at_different_steps_match_reference(tiny_reader, budget):
    question, fast = build_question(3, negatives=12), load_fid(tiny_reader, answer_tokens=20)
    contexts = [(rank,) for rank in question.ranks] + [question.ranks[i:] for i in range(12)]
    fast.engine.budget = budget
    batch = fast.engine.encode_questions([QuestionInputs(fast.tokenizer.encode_inputs(question))])
    lengths = set(map(len, batch.decode_tasks([DecodeTask(0, contexts, [], True)], 20)[0].answers))
    assert min(lengths) < 8 < max(lengths), "The cache must grow after some contexts have finished."
    reference, requests = load_fid(tiny_reader, engine="reference", answer_tokens=20), list(map(Request, contexts))
    assert_same_responses(evaluate_question(fast, question, requests), evaluate_question(reference, question, requests))


@pytest.mark.parametrize("max_tokens", [1, 3, 8])
def test_answer_that_equals_a_target_skips_greedy_decoding(tiny_reader, monkeypatch, max_tokens):
    question, fast = build_question(3, negatives=12), load_fid(tiny_reader)
    inputs, contexts = [QuestionInputs(fast.tokenizer.encode_inputs(question))], [(rank,) for rank in question.ranks]
    reference = load_fid(tiny_reader, engine="reference").engine.encode_questions(inputs)
    answers = reference.decode_tasks([DecodeTask(0, contexts, [], True)], 8)[0].answers
    targets = [(*answer, 1) for answer in answers[:4]] + [(token, token, 5, 6, 1) for token in range(3, 15)]
    generate_answers, generated = fast.engine.decoder._generate_answers, []
    monkeypatch.setattr(
        fast.engine.decoder, "_generate_answers", lambda *args: generated.extend(args[1]) or generate_answers(*args)
    )

    tasks = [DecodeTask(0, contexts, targets, True)]
    (actual,), (expected,) = (
        batch.decode_tasks(tasks, max_tokens) for batch in (fast.engine.encode_questions(inputs), reference)
    )
    assert actual == (pytest.approx(expected.logliks, abs=1e-4), expected.answers)
    assert len(generated) <= len(contexts) - 4
    assert generated or max_tokens < 8


def test_operators_without_cpu_kernels_allocate_no_tensor_on_the_default_device(tiny_reader, monkeypatch):
    question = build_question(0)
    expected = evaluate_question(load_fid(tiny_reader, engine="reference"), question, build_requests(question))
    monkeypatch.setattr(kernels, "has_cpu_kernels", lambda *_: False)
    fast = load_fid(tiny_reader)
    with torch.device("meta"):  # a tensor allocated without an explicit device has no data
        assert_same_responses(evaluate_question(fast, question, build_requests(question)), expected)


@pytest.mark.slow
def test_fast_equals_reference_on_flan_t5_small():
    fast, reference = (
        load_fid("google/flan-t5-small", engine=name, answer_tokens=49) for name in ("fast", "reference")
    )
    cases = [(question, build_requests(question)[:9]) for question in list(DataFile(DATA).read_questions())[:2]]
    for actual, (question, requests) in zip(evaluate_batch(fast, cases), cases, strict=True):
        assert_same_responses(actual, evaluate_question(reference, question, requests))
    assert evaluate_question(fast, question, [Request(question.positives)])[0].answer == "Neil Armstrong"


def test_bf16_is_close_but_not_equal_to_fp32(tiny_reader, any_cpu_has_bf16):
    question = build_question(0)
    fp32_logliks, bf16_logliks = (
        [r.loglik for r in evaluate_question(load_fid(tiny_reader, precision=name), question, build_requests(question))]
        for name in ("fp32", "bf16")
    )
    assert bf16_logliks == pytest.approx(fp32_logliks, abs=0.4)
    assert bf16_logliks != pytest.approx(fp32_logliks, abs=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_cpu_without_the_precision_computes_in_fp32(tiny_reader, monkeypatch, precision):
    monkeypatch.setattr("distractor.models.precision.has_native_bf16", lambda device: False)
    question = build_question(0)
    expected, actual = (
        evaluate_question(load_fid(tiny_reader, precision=name), question, build_requests(question))
        for name in ("fp32", precision)
    )
    assert actual == expected
    with create_autocast("bf16", torch.device("cpu")):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32


@pytest.mark.parametrize("is_asynchronous", [False, True])
def test_each_passage_is_tokenized_and_encoded_once(tiny_reader, monkeypatch, is_asynchronous):
    fast, question, offsets = load_fid(tiny_reader), build_question(0), []
    question = replace(question, passages=question.passages + question.passages[:1])
    encoder, fast.is_asynchronous = fast.engine.encoder, is_asynchronous
    monkeypatch.setattr(fast.engine, "encoder", lambda *args: offsets.append(args[1]) or encoder(*args))
    fast.prepare_batch([group := RequestGroup(question)])
    for group.requests in (build_requests(question)[1:], [Request(question.ranks[::-1])]):
        assert len(fast.evaluate_requests([group])[0]) == len(group.requests)
    assert [len(batch) - 1 for batch in offsets] == [len(question.passages)]  # less the duplicate, plus closed-book
    monkeypatch.delattr(fast.tokenizer, "_words")
    assert len(fast.compute_tokenization_stats(question).tokens) == len(question.passages)


def test_out_of_memory_error_halves_the_budget(tiny_reader, monkeypatch):
    fast, question = load_fid(tiny_reader), build_question(0)
    expected, run_layers = evaluate_question(fast, question, build_requests(question)), fast.engine.decoder.run_layers

    def evaluate_with_limit(max_rows):
        def run_limited(token_ids, *args):
            if len(token_ids) > max_rows:
                raise torch.OutOfMemoryError
            return run_layers(token_ids, *args)

        monkeypatch.setattr(fast.engine.decoder, "run_layers", run_limited)
        return evaluate_question(fast, question, build_requests(question))

    assert_same_responses(evaluate_with_limit(8), expected)
    with pytest.raises(torch.OutOfMemoryError):
        evaluate_with_limit(0)
    assert fast.engine.budget == CPU_BUDGET


@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.parametrize("request_flags", [{"answer": False}, {"loglik": False}])
def test_nan_is_an_error(tmp_path, engine, request_flags):
    reader = load_fid(tiny.inject_nan(tiny.save_reader(tmp_path)), engine=engine)
    assert evaluate_question(reader, build_question(0), [Request((1,))])[0].loglik < 0
    with pytest.raises(WorkFailedError, match="NaN"):
        evaluate_question(reader, replace(build_question(0), text="poison"), [Request((1,), **request_flags)])


def test_checkpoint_generation_config_does_not_change_greedy_answers(tmp_path):
    directory, question = tiny.save_reader(tmp_path), build_question(0)
    (directory / "generation_config.json").write_text('{"num_beams": 3, "repetition_penalty": 5.0, "min_length": 6}')
    readers = (load_fid(directory, engine=name) for name in ("fast", "reference"))
    assert_same_responses(*(evaluate_question(reader, question, build_requests(question)) for reader in readers))
