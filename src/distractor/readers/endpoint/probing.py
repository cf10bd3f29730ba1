"""Determine which model an endpoint serves, and which request parameters it accepts."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from distractor.errors import BadInputError
from distractor.readers.endpoint.client import ChatClient, Completion, RequestRejectedError
from distractor.readers.messages import MessageBuilder
from distractor.readers.protocol import ChatPrompt, FinishReason, ReaderOptions, ServerProfile

PROBE_MESSAGE = "Say yes."

_NEXT_REASONING_EFFORT = {"none": "minimal", "minimal": "low", "low": None}


def build_body(model: str, options: ReaderOptions, server: ServerProfile, message: str, budget: int) -> dict[str, Any]:
    """Return a request's JSON body. A field of `extra_body` overrides the default, and null removes it."""
    assert options.endpoint
    assert isinstance(options.prompt, ChatPrompt)
    body = {
        "model": model,
        "messages": MessageBuilder(options.prompt).build_turns(message),
        server.token_limit_name: budget,
        "temperature": 0 if server.accepts_temperature else None,
        "reasoning_effort": server.reasoning_effort,
    }
    return {
        name: value for name, value in (body | json.loads(options.endpoint.extra_body)).items() if value is not None
    }


def probe_endpoint(model: str, options: ReaderOptions) -> ServerProfile:
    """Send short requests until one is accepted, so that a wrong address, key or parameter fails once."""
    assert options.endpoint
    client, budgets = ChatClient(options.endpoint), options.list_token_budgets()
    server = ServerProfile("", "max_tokens", "none", True, None, datetime.now(UTC).isoformat())
    while True:
        body = build_body(model, options, server, PROBE_MESSAGE, budgets[0])
        try:
            completion = client.check_reachable(body) or client.complete(body)
        except RequestRejectedError as error:
            if (fallback := _choose_fallback(server, str(error))) is None:
                raise BadInputError(str(error)) from None
            server = fallback
            continue
        if completion != Completion(FinishReason.UNFINISHED) or len(budgets) == 1:
            return replace(server, model=completion.model, probe_prompt_tokens=completion.prompt_tokens)
        budgets = budgets[1:]  # that was an error response, which names no model


def _choose_fallback(server: ServerProfile, rejection: str) -> ServerProfile | None:
    """Return the profile to try next. The parameter that `rejection` names first is the one to change."""
    fallbacks = {}
    if server.reasoning_effort:
        fallbacks["reasoning"] = replace(server, reasoning_effort=_NEXT_REASONING_EFFORT[server.reasoning_effort])
    if server.accepts_temperature:
        fallbacks["temperature"] = replace(server, accepts_temperature=False)
    if server.token_limit_name == "max_tokens":  # newer OpenAI models require a name that other servers ignore
        fallbacks["max_tokens"] = replace(server, token_limit_name="max_completion_tokens")
    rejection = rejection.lower()
    if mentioned := [name for name in fallbacks if name in rejection]:
        return fallbacks[min(mentioned, key=rejection.index)]
    return replace(server, reasoning_effort=None) if server.reasoning_effort else None
