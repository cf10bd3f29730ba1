"""Requests whose prompts share prefixes in several ways, for the tests of decoder-only readers."""

from dataclasses import replace

import pytest

from distractor.readers.causal.loading import load_causal_reader
from distractor.readers.protocol import ChatPrompt, ReaderOptions, Request
from support.questions import build_question

QUESTION = replace(build_question(3), answers=("oak", "oak elm", "fig 12"))
CONTEXTS = [(), (1,), (1, 2), (2, 1), (1, 2, 3), (1, 2, 3, 3), (1, 2, 3, 3, 3, 3), (1, 2, 4), (6, 5, 4, 3, 2, 1)]
REQUESTS = [*map(Request, CONTEXTS), Request((1, 5), answer=False), Request((1, 6), loglik=False), Request((1,))]
LOGLIK_REQUESTS = [Request(context, answer=False) for context in CONTEXTS[:5]]


def load_tiny_reader(directory, device="cpu", **options):
    return load_causal_reader(directory, "tiny", ReaderOptions(ChatPrompt(), 4, device=device, **options))


def evaluate(reader, requests=REQUESTS, question=QUESTION):
    return reader.open(question).evaluate(requests)


def assert_same_responses(actual, expected, tolerance=1e-4):
    assert [r.answer for r in actual] == [r.answer for r in expected]
    assert [r.loglik for r in actual] == pytest.approx([r.loglik for r in expected], abs=tolerance)
