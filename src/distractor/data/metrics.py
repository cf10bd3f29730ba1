"""Metrics that score a reader's reply against the gold answers."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import regex

from distractor.data.fid_rules import is_fid_exact_match
from distractor.data.matching import AnswerFinder, AnswerPattern, is_yes_or_no
from distractor.data.normalization import fold_typography, have_conflicting_units, normalize_answer, normalize_tokens

CORRECT_THRESHOLD = 0.5  # the minimum score at which a graded metric counts a reply as correct

# `no` is a verdict before punctuation or a new clause, and not in `there is no doubt`, `No idea` or `No. 4`.
_YES_OR_NO = regex.compile(
    r"\byes\b|\bno(?!\.? ?\d|-\w)(?= *(?:$|[^\w ])| (?:no|they|it|he|she|the|there|i|we|both|because|since)\b)"
    r"|^no (?!\d|(?:idea|one|answer|information|info|evidence|mention|data|passage|relevant|clear|specific|such)s?\b)"
)
_TRUE_OR_FALSE = regex.compile(r"\b(?:not true|true|false)\b")
_VERDICT_PATTERNS = {"yes": _YES_OR_NO, "no": _YES_OR_NO, "true": _TRUE_OR_FALSE, "false": _TRUE_OR_FALSE}
_CONNECTIVES = frozenset({"and", "respectively", "和", "与", "と"})
_HYPHEN_IN_WORD = regex.compile(r"(?<=\p{L})-(?=\p{L})")
_LETTER_AND_WORD = regex.compile(r"A \w+")


@dataclass(frozen=True)
class Gold:
    """A question's gold answers. Where `parts` is not empty, a correct reply has one alternative of each part."""

    answers: Sequence[str]
    parts: Sequence[Sequence[str]] | None = None


def is_exact_match(reply: str, gold: Gold) -> bool:
    key = normalize_answer(reply)
    for answer in gold.answers if key else ():
        if key == normalize_answer(answer) and not have_conflicting_units(reply, answer):
            return True
    return bool(gold.parts) and _consists_of_parts(reply, gold.parts or ())


def compute_f1(reply: str, gold: Gold) -> float:
    """Return the harmonic mean of precision and recall over normalized tokens, against the best gold answer."""
    if is_exact_match(reply, gold):
        return 1.0
    reply_tokens = normalize_tokens(reply)

    def compute_overlap(answer: str) -> float:
        tokens = normalize_tokens(answer)
        if set(tokens).isdisjoint(reply_tokens):
            return 0.0
        return 2 * (Counter(reply_tokens) & Counter(tokens)).total() / (len(reply_tokens) + len(tokens))

    answers = [", ".join(max(part, key=compute_overlap) for part in gold.parts)] if gold.parts else gold.answers
    return max(
        (compute_overlap(answer) for answer in answers if not have_conflicting_units(reply, answer)), default=0.0
    )


def contains_answer(reply: str, gold: Gold) -> bool:
    """Return True if the reply has a gold answer's tokens consecutively, as written or normalized."""
    parts = gold.parts or [gold.answers]
    return is_exact_match(reply, gold) or all(
        any(_contains_one_answer(reply, answer) for answer in part) for part in parts
    )


METRICS: dict[str, Callable[[str, Gold], float]] = {
    "exact_match": is_exact_match,
    "f1": compute_f1,
    "contains": contains_answer,
    "fid_exact_match": lambda reply, gold: is_fid_exact_match(reply, gold.answers),
}


@lru_cache(1024)
def _build_matchers(answer: str) -> tuple[AnswerFinder, AnswerPattern]:
    unhyphenated = _HYPHEN_IN_WORD.sub("", answer)
    return AnswerFinder({answer, unhyphenated}), AnswerPattern(answer, normalize_tokens(answer))


def _contains_one_answer(reply: str, answer: str) -> bool:
    if is_yes_or_no(answer):
        return _matches_verdict(reply, answer)
    if have_conflicting_units(reply, answer):
        return False
    literal_finder, normalized_pattern = _build_matchers(answer)
    if literal_finder(reply):
        return True
    # The `A` of `A minor` is stripped as an article, and `B minor` contains the remainder.
    if _LETTER_AND_WORD.match(answer) and regex.search(rf"\b[B-H]\S? {regex.escape(answer.split()[1])}", reply):
        return False
    return normalized_pattern.occurs_in(normalize_tokens(reply), reply)


def _matches_verdict(reply: str, answer: str) -> bool:
    """Return True if the reply's first verdict is `answer`. In languages other than English, if it has that word."""
    tokens = normalize_tokens(answer)
    if tokens[0] not in _VERDICT_PATTERNS:
        unnegated = reply if answer.startswith("不") else reply.replace("不是", "")
        return AnswerPattern(answer, tokens).occurs_in(normalize_tokens(unnegated), reply)
    verdict = _VERDICT_PATTERNS[tokens[0]].search(fold_typography(reply))
    return verdict is not None and verdict[0].strip().replace("not true", "false") == tokens[0]


def _consists_of_parts(reply: str, parts: Sequence[Sequence[str]]) -> bool:
    """Return True if the reply is one alternative of each part, in any order, and connectives."""
    remainder = f" {' '.join(normalize_tokens(reply))} "
    spaced_parts = [[f" {' '.join(normalize_tokens(answer))} " for answer in part] for part in parts]
    matches = [max((text for text in part if text in remainder), key=len, default="") for part in spaced_parts]
    for match in sorted(matches, key=len, reverse=True):
        if not match or match not in remainder:
            return False
        remainder = remainder.replace(match, " ", 1)
    return _CONNECTIVES.issuperset(remainder.split())
