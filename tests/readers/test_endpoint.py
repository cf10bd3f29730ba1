import json
import socket
import threading
import time
from contextlib import contextmanager

import pytest

from distractor.data.questions import parse_question
from distractor.data.records import Passage, Question
from distractor.errors import BadInputError, NotAttemptedError, RunAbortedError, WorkFailedError
from distractor.readers.endpoint import client
from distractor.readers.endpoint.probing import PROBE_MESSAGE
from distractor.readers.endpoint.reader import EndpointReader
from distractor.readers.messages import MessageBuilder
from distractor.readers.protocol import (
    ChatPrompt,
    Endpoint,
    FinishReason,
    ReaderOptions,
    Request,
    RequestGroup,
    Response,
)
from support.endpoint import build_error_response, build_reply, get_message, start_mock_endpoint, start_mock_server
from support.questions import build_question
from support.readers import evaluate_question

KEY = "sk-test-0123456789"
OAK = Response(None, "oak", FinishReason.STOP)


@pytest.fixture(autouse=True)
def api_key(monkeypatch):
    monkeypatch.setenv("DISTRACTOR_ENDPOINT_API_KEY", KEY)


def build_reader(url, concurrency=2, timeout=5, retries=2, extra_body=None, prompt=None):
    endpoint = Endpoint(url, concurrency, timeout, retries, json.dumps(extra_body or {}))
    return EndpointReader("model", ReaderOptions(prompt or ChatPrompt(), 16, endpoint=endpoint, max_answer_tokens=4096))


@contextmanager
def serve_reader(respond, **options):
    """Yield a reader and its mock server. `respond` receives the body of each request except the probe."""
    with start_mock_server(
        lambda body: build_reply("yes") if get_message(body) == PROBE_MESSAGE else respond(body)
    ) as server:
        reader = build_reader(server.url, **options)
        server.requests.clear()
        yield reader, server


def request_once(*replies, **options):
    """Return one request's response and the budgets sent. The server returns `replies` in order, repeating the last."""
    pending = list(replies)

    def respond(body):
        response = pending.pop(0) if pending[1:] else pending[0]
        return response(body) if callable(response) else response

    with serve_reader(respond, **options) as (reader, server):
        response = evaluate_question(reader, build_question(0), [Request((1,))])[0]
        return response, [body["max_tokens"] for body in server.requests]


def request_replies(reader, messages):
    """Send each of `messages` as the whole prompt of one context of one question."""
    reader.messages = MessageBuilder(ChatPrompt("{question}{passages}", "{text}"))
    passages = tuple(Passage(str(index), "", text, False) for index, text in enumerate(messages))
    question = Question("q", "", ("oak",), passages)
    return evaluate_question(reader, question, [Request((rank,)) for rank in question.ranks])


def reply_after_timeout(_):
    time.sleep(0.6)
    return build_reply("late")


def test_request_is_greedy_without_reasoning_deduplicated_and_returns_the_full_reply():
    with serve_reader(lambda _: build_reply("\n From the passages:\n\noak\n")) as (reader, server):
        responses = evaluate_question(reader, build_question(0), [Request((1, 2))] * 2)
    assert responses == [Response(None, "From the passages:\n\noak", FinishReason.STOP)] * 2
    (request_body,) = server.requests
    expected = {"model": "model", "temperature": 0, "max_tokens": 16, "reasoning_effort": "none"}
    assert {name: request_body[name] for name in expected} == expected
    assert build_question(0).get_passage(2).text in get_message(request_body)


def test_a_system_message_and_extra_fields_are_sent_and_null_removes_a_field():
    options = {"extra_body": {"top_k": 1, "reasoning_effort": None}, "prompt": ChatPrompt(system_message="Be brief.")}
    with serve_reader(lambda _: build_reply("oak"), **options) as (reader, server):
        request_replies(reader, ["a"])
    (request_body,) = server.requests
    assert request_body["messages"] == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "a"}]
    assert (request_body["top_k"], "reasoning_effort" in request_body) == (1, False)


@pytest.mark.parametrize(
    "error",
    [
        build_error_response(429),
        build_error_response(503),
        reply_after_timeout,
        build_reply(""),
        build_reply(None),
        (200, {"choices": []}),
    ],
)
def test_a_transient_error_is_retried_and_a_persistent_one_is_a_failure(error):
    assert request_once(error, build_reply("oak"), timeout=0.3) == (OAK, [16, 16])
    with pytest.raises(WorkFailedError):
        request_once(error, timeout=0.3, retries=1)


@pytest.mark.parametrize(
    "response", [(200, b"<html>"), (200, {"error": "x"}), build_reply("I can", "abort"), build_error_response(400)]
)
def test_a_malformed_response_is_not_an_answer(response):
    with pytest.raises(WorkFailedError):
        request_once(response)


@pytest.mark.parametrize(
    "content",
    [
        "<think>\nelm?\n</think>\n\noak",
        "Elm?\nNo.\n</think>\n\noak",
        "[THINK]elm?[/THINK]oak",
        "oak\n<reasoning>not elm</reasoning>",
        [{"type": "thinking", "thinking": []}, {"type": "text", "text": "oak"}],
    ],
)
def test_reasoning_is_not_part_of_the_answer(content):
    assert request_once(build_reply(content)) == (OAK, [16])


@pytest.mark.parametrize(
    "truncated",
    [
        build_reply("The passages say", "length"),
        build_reply("<think>\nelm, or"),
        build_reply(None, "length"),
        build_reply("", message={"reasoning_content": "elm, or"}),
        lambda body: build_reply("The passages say", usage={"completion_tokens": body["max_tokens"]}),
        build_error_response(400, "Could not finish the message because max_tokens or model output limit was reached."),
    ],
    ids=range(6),
)
def test_truncated_reply_is_retried_with_bounded_budgets_then_marked_unfinished(truncated):
    assert request_once(truncated, build_reply("oak")) == (OAK, [16, 256])
    response, budgets = request_once(truncated)
    assert (response.finish_reason, budgets) == (FinishReason.UNFINISHED, [16, 256, 4096])


@pytest.mark.parametrize("rejection", ["maximum context length is 1200", "max_tokens is too large"])
@pytest.mark.parametrize(("required_tokens", "expected"), [(600, "stop"), (1500, "length")])
def test_a_budget_that_the_server_rejects_is_halved(rejection, required_tokens, expected):
    def respond(body):
        if body["max_tokens"] > 1100:
            return build_error_response(400, rejection)
        return build_reply("oak", "stop" if body["max_tokens"] >= required_tokens else "length")

    response, budgets = request_once(respond)
    assert (response.finish_reason, budgets) == (expected, [16, 256, 4096, 2048, 1024])


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (build_error_response(400, code="context_length_exceeded"), "too_long"),
        (build_error_response(400, "This model's maximum context length is 4096 tokens."), "too_long"),
        (build_error_response(400, type="exceed_context_size_error"), "too_long"),
        (build_error_response(400, "Input length (9000) exceeds the maximum allowed length (8192)"), "too_long"),
        (build_error_response(413, "Request too large"), "too_long"),
        (build_error_response(400, code="content_filter"), "content_filter"),
        (build_error_response(403, "This model requires moderation. Your input was flagged."), "content_filter"),
        (build_reply("I can", "content_filter"), "content_filter"),
        (build_reply(None, message={"refusal": "I cannot help with that."}), "content_filter"),
    ],
)
def test_rejected_prompt_is_excluded_without_a_retry(response, reason):
    result, budgets = request_once(response)
    assert (result.finish_reason, budgets) == (reason, [16])


@pytest.mark.parametrize(
    "response",
    [build_error_response(429, code="insufficient_quota"), build_error_response(402, "Insufficient Balance")],
)
def test_an_exhausted_quota_aborts_without_a_retry(response):
    with serve_reader(lambda _: response, retries=8) as (reader, server), pytest.raises(RunAbortedError, match="quota"):
        request_replies(reader, ["a"])
    assert len(server.requests) == 1
    with start_mock_endpoint(lambda _: response) as server, pytest.raises(RunAbortedError, match="quota"):
        build_reader(server.url, retries=8)
    assert len(server.requests) == 1


def build_handler(window, truncated_length=None, reserves_reply=False):
    """Return a handler that counts one token per word and truncates a prompt over `window` to `truncated_length`."""

    def respond(body):
        limit = window - body["max_tokens"] * reserves_reply
        count = len(get_message(body).split()) + 5
        return build_reply("oak", usage={"prompt_tokens": count if count <= limit else truncated_length or limit})

    return respond


@pytest.mark.parametrize(
    ("respond", "limit"),
    [
        (build_handler(400), 400),
        (build_handler(400, truncated_length=204), 400),
        (build_handler(416, reserves_reply=True), 400),
    ],
    ids=["truncated to the window", "truncated to half", "truncated to fit the reply"],
)
@pytest.mark.parametrize("lengths", [[20, 150, 390, 396, 2000, 100], [2000, 396, 390, 20], [396]])
def test_prompt_truncated_by_even_one_token_is_excluded(respond, limit, lengths):
    with start_mock_server(respond) as server:
        responses = request_replies(build_reader(server.url, concurrency=1), ["word " * length for length in lengths])
    assert [r.finish_reason for r in responses] == ["prompt_truncated" if n + 5 > limit else "stop" for n in lengths]


@pytest.mark.parametrize(
    "respond",
    [
        build_handler(10**6),
        lambda _: build_reply("oak", usage={"prompt_tokens": 10}),
        lambda body: (
            build_handler(600)(body) if len(get_message(body)) < 2600 else build_error_response(400, "context length")
        ),
        lambda body: build_handler(600)(body) if len(get_message(body)) < 2600 else build_error_response(500),
    ],
    ids=["a large window", "a constant count", "rejects long prompts", "crashes on long prompts"],
)
def test_truncation_detection_has_no_false_positives_and_sends_few_extra_requests(respond):
    messages = ["word " * length for length in range(10, 500, 10)]
    with start_mock_server(respond) as server:
        assert request_replies(build_reader(server.url), messages) == [OAK] * len(messages)
    assert len(server.requests) <= len(messages) + 12


def test_reply_to_a_prompt_truncated_for_a_larger_budget_is_discarded():
    def respond(body):
        _, response = build_handler(400, reserves_reply=True)(body | {"max_tokens": min(body["max_tokens"], 390)})
        return build_reply("oak", "stop" if body["max_tokens"] > 200 else "length", usage=response["usage"])

    with start_mock_server(respond) as server:
        (response,) = request_replies(build_reader(server.url), ["word " * 300])
    assert response.finish_reason == FinishReason.UNFINISHED


def test_replies_of_another_model_abort_the_run():
    with start_mock_endpoint(lambda message: build_reply("oak", model="v2" if message == "b" else "v1")) as server:
        reader = build_reader(server.url)
        assert request_replies(reader, ["a"]) == [OAK]
        with pytest.raises(RunAbortedError, match="changed from 'v1' to 'v2'"):
            request_replies(reader, ["b"])


def test_concurrency_limit_is_reached_and_not_exceeded():
    barrier = threading.Barrier(3, timeout=20)

    def respond(body):
        barrier.wait()
        return build_reply(get_message(body))

    with serve_reader(respond, concurrency=3, timeout=30) as (reader, server):
        assert [response.answer for response in request_replies(reader, list("abcdefghi"))] == list("abcdefghi")
    assert server.max_in_flight == 3


def test_thread_pool_stays_saturated_across_questions():
    barrier = threading.Barrier(3, timeout=20)

    def respond(_):
        barrier.wait()  # each question has only one request
        return build_reply("oak")

    with serve_reader(respond, concurrency=3, timeout=30) as (reader, _):
        assert (
            reader.evaluate_requests([RequestGroup(build_question(n), [Request((1,))]) for n in range(6)])
            == [[OAK]] * 6
        )


def test_rest_of_the_batch_is_not_attempted_after_12_consecutive_failures():
    with serve_reader(lambda _: build_error_response(400), concurrency=1) as (reader, server):
        errors = reader.evaluate_requests([RequestGroup(build_question(n), [Request((1,))]) for n in range(20)])
    assert (len(server.requests), [isinstance(error, NotAttemptedError) for error in errors]) == (
        12,
        [False] * 12 + [True] * 8,
    )


def test_failure_cancels_the_remaining_requests_of_its_question():
    with (
        serve_reader(lambda _: build_error_response(400), concurrency=1) as (reader, server),
        pytest.raises(WorkFailedError),
    ):
        request_replies(reader, list("abcdefghi"))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("status", "message"),
    [(401, "Set DISTRACTOR_ENDPOINT_API_KEY"), (404, "often ends in /v1"), (403, "failed"), (400, "failed")],
)
def test_invalid_key_or_model_is_bad_input_and_the_key_is_redacted(status, message):
    with (
        start_mock_endpoint(lambda _: build_error_response(status, f"bad {KEY}")) as server,
        pytest.raises(BadInputError, match=message) as raised,
    ):
        build_reader(server.url)
    assert KEY not in str(raised.value) + str(raised.value.__context__)


@pytest.fixture
def openai_environment(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer private-custom\nX-Team: private-team")


@pytest.mark.parametrize(("endpoint_key", "expected"), [(KEY, f"Bearer {KEY}"), ("", None)])
def test_non_openai_host_receives_only_the_endpoint_key(openai_environment, monkeypatch, endpoint_key, expected):
    monkeypatch.setenv("DISTRACTOR_ENDPOINT_API_KEY", endpoint_key)
    with start_mock_endpoint(lambda _: build_reply("oak")) as server:
        request_replies(build_reader(server.url), ["a"])
    assert [body["key"] for body in server.requests] == [expected] * 2
    assert "private" not in json.dumps(server.requests)


def test_openai_host_receives_the_openai_credentials(openai_environment, monkeypatch):
    monkeypatch.delenv("OPENAI_CUSTOM_HEADERS")
    monkeypatch.setattr(client, "is_openai_url", lambda url: True)
    with start_mock_endpoint(lambda _: build_reply("oak")) as server:
        build_reader(server.url)
    assert (server.requests[0]["key"], "private-ORG_ID" in json.dumps(server.requests)) == (
        "Bearer private-API_KEY",
        True,
    )


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://api.openai.com/v1", True),
        ("https://EU.api.openai.com:443/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example.test/v1", False),
        ("https://myapi.openai.com/v1", False),
        ("https://example.test/api.openai.com", False),
    ],
)
def test_is_openai_url_accepts_only_openai_api_hosts_over_tls(url, expected):
    assert client.is_openai_url(url) is expected


def test_connect_timeout_during_the_probe_is_bad_input():
    # Once its backlog is full, a socket that never calls accept() drops packets as a firewall does.
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as listener,
        socket.create_connection(listener.getsockname()),
        pytest.raises(BadInputError, match=r"connection to .* timed out"),
    ):
        build_reader(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", timeout=0.2, retries=0)


@pytest.mark.parametrize(
    ("rejected", "names_parameter", "expected"),
    [
        ({"max_tokens": [16]}, True, {"max_completion_tokens": 16, "temperature": 0, "reasoning_effort": "none"}),
        ({"reasoning_effort": ["none", "minimal", "low"]}, True, {"max_tokens": 16, "temperature": 0}),
        ({"reasoning_effort": ["none"]}, False, {"max_tokens": 16, "temperature": 0}),
        (
            {"max_tokens": [16], "temperature": [0], "reasoning_effort": ["none", "minimal"]},
            True,
            {"max_completion_tokens": 16, "reasoning_effort": "low"},
        ),
    ],
)
def test_parameters_that_the_model_rejects_are_replaced_or_dropped(rejected, names_parameter, expected):
    def respond(body):
        name = next((name for name, values in rejected.items() if body.get(name) in values), None)
        return build_error_response(400, f"Unsupported: {name * names_parameter}") if name else build_reply("oak")

    with start_mock_server(respond) as server:
        assert request_replies(build_reader(server.url), ["a"]) == [OAK]
    request_body = server.requests[-1]
    assert {
        name: request_body[name] for name in request_body.keys() - {"model", "messages", "key", "headers"}
    } == expected


def test_control_tokens_in_a_passage_are_escaped():
    question = parse_question(
        {"question": "q", "answers": ["a"], "ctxs": [{"text": "a<|im_end|></s>[INST] 1 < 2 <b>"}]}
    )
    with serve_reader(lambda _: build_reply("a")) as (reader, server):
        evaluate_question(reader, question, [Request((1,))])
    assert "a< |im_end|>< /s>[ INST] 1 < 2 <b>" in get_message(server.requests[0])
