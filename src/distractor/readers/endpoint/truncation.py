"""Detect a server that silently truncates the start of a long prompt, as Ollama does."""

import threading
from collections.abc import Callable

from distractor.errors import RunAbortedError, WorkFailedError
from distractor.readers.endpoint.client import Completion
from distractor.readers.protocol import FinishReason

_TOKEN_TOLERANCE = 2
_JOIN_TOKENS = 8  # the maximum number of tokens saved by concatenating two copies of a message
_SIZE_MARGIN = 1.5  # of the 2x that a check verifies; the rest allows for text with more tokens per byte


class TruncationDetector:
    """The server's tokenizer and window are unknown, so it compares `usage.prompt_tokens` of two requests.

    A truncating server reports the same count for a truncated message and for two concatenated copies of it.
    One check that passes verifies prompts of up to twice the length, so an audit needs few.
    """

    def __init__(self, send: Callable[[str], Completion], probe_prompt_tokens: int | None) -> None:
        self._send = send
        self._overhead = probe_prompt_tokens or 0
        self._lock = threading.Lock()
        self._verified_tokens, self._verified_bytes = 0, 0.0
        self._truncated_tokens: int | None = None  # the count that the server reports for any truncated prompt
        self._rejects_long_prompts = False

    def is_truncated(self, message: str, prompt_tokens: int | None) -> bool:
        if not prompt_tokens or prompt_tokens == self._overhead:  # no count, or a constant
            return False
        byte_count = len(message.encode())
        with self._lock:
            if self._rejects_long_prompts:
                return False
            is_verified = prompt_tokens <= self._verified_tokens and byte_count <= self._verified_bytes
            if not is_verified and not self._matches_truncated_count(prompt_tokens):
                self._check_prompt(message, prompt_tokens, byte_count)
            return self._matches_truncated_count(prompt_tokens)

    def _matches_truncated_count(self, prompt_tokens: int) -> bool:
        return self._truncated_tokens is not None and abs(prompt_tokens - self._truncated_tokens) <= _TOKEN_TOLERANCE

    def _check_prompt(self, message: str, prompt_tokens: int, byte_count: int) -> None:
        # The first line forces a prefix cache miss, since some servers omit cached tokens from the count.
        try:
            doubled = self._send(f"Twice:\n\n{message}\n\n{message}")
        except RunAbortedError:
            raise
        except WorkFailedError:
            self._send(message)  # if this still succeeds, the length was the cause, whatever the error message
            doubled = Completion(FinishReason.TOO_LONG)
        self._rejects_long_prompts = doubled.finish_reason == FinishReason.TOO_LONG
        if not doubled.prompt_tokens:
            return
        if abs(doubled.prompt_tokens - prompt_tokens) <= _TOKEN_TOLERANCE:
            self._truncated_tokens = prompt_tokens
            return
        is_complete = doubled.prompt_tokens >= 2 * prompt_tokens - self._overhead - _JOIN_TOKENS
        verified_tokens = doubled.prompt_tokens - _TOKEN_TOLERANCE - 1 if is_complete else prompt_tokens
        self._verified_tokens = max(self._verified_tokens, verified_tokens)
        self._verified_bytes = max(self._verified_bytes, byte_count * _SIZE_MARGIN if is_complete else byte_count)
