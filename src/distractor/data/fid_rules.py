"""The answer rules of the FiD and DPR code, which keep numbers comparable with published ones.

They have known defects: `15` equals `1.5`, and a passage with `2.5` contains the answer `5`.
"""

import re
import string
from collections.abc import Iterable, Sequence
from functools import lru_cache

from distractor.data.tokenization import fold_case, tokenize

_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class FidAnswerFinder:
    """Predicate that is True if the tokens of any answer occur consecutively in a text."""

    def __init__(self, answers: Iterable[str]) -> None:
        self._answers = [tokens for tokens in map(tokenize, answers) if tokens]

    def __call__(self, text: str) -> bool:
        folded = fold_case(text)
        # Tokenizing dominates the cost, and a substring test rules out most texts without it.
        candidates = [answer for answer in self._answers if all(token in folded for token in answer)]
        joined = f" {' '.join(tokenize(text))} " if candidates else ""
        return any(f" {' '.join(answer)} " in joined for answer in candidates)


def is_fid_exact_match(reply: str, gold_answers: Sequence[str]) -> bool:
    """Compare in lower case, without ASCII punctuation, articles or extra whitespace."""
    return _normalize_text(reply) in map(_normalize_text, gold_answers)


@lru_cache(1024)  # each of a question's replies is compared with the same gold answers
def _normalize_text(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()
