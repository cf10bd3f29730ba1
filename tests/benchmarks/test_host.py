"""The counts of benchmarks/host.py, which unlike its times are deterministic."""

from collections import Counter
from dataclasses import replace

import host
import random_t5
import workload
from transformers import T5Config

from support import tiny

SHAPE = random_t5.T5_BASE | {"num_layers": 2}
TOKENIZER = random_t5.build_tokenizer(T5Config(**SHAPE))


def generate_questions(question_count, passage_count):
    questions = map(workload.generate_question, range(question_count))
    ids = set(map(str, range(8, 8 + passage_count)))  # two positives
    return [replace(q, passages=tuple(p for p in q.passages if p.id in ids)) for q in questions]


def count_calls(questions):
    reader, counts = host.build_reader(TOKENIZER, SHAPE), Counter()
    with host.OperatorCounter(counts):
        host.run_worker(reader, None, questions, counts)
    return counts


def test_launches_and_synchronizations_do_not_grow_with_questions_passages_or_contexts():
    counts = count_calls(generate_questions(1, 12))
    assert counts == count_calls(generate_questions(4, 30))
    assert counts["syncs"] == 2 * (1 + random_t5.ANSWER_TOKENS)  # two rounds, each of likelihoods and greedy steps


def test_results_have_the_documented_keys(tmp_path):
    questions = generate_questions(2, 5)
    results = host.measure_host(questions, TOKENIZER, str(tiny.save_sentence_model(tmp_path)), SHAPE, repeats=1)
    names = ("operator_calls", "host_syncs", "host_ms", "tokenizer_ms")
    assert [*results] == [f"{name}_per_question" for name in names]
    assert min(results.values()) > 0
