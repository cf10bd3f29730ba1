"""Test whether a text contains an answer."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

import regex

from distractor.data.normalization import fold_typography, split_tokens

# These occur in passages by chance, and a passage that supports one need not contain it.
_YES_OR_NO = frozenset(
    {"yes", "no", "true", "false", "ja", "nein", "oui", "non", "sí", "sim", "não", "да", "нет"}
    | {"是", "否", "不是", "是的", "はい", "いいえ", "예", "네", "아니요", "아니오"}
)
# Names that differ from a frequent word only by case.
_CASE_SENSITIVE = frozenset({"A", "AM", "IN", "IT", "May", "OR", "US", "WHO", "Will"})

_KOREAN_PARTICLES = (
    "(?:은|는|이|가|을|를|에|에서|에게|한테|께서|의|와|과|도|로|으로|서|써|만|부터|까지|보다|처럼|마다|조차|밖에|랑|나"
    "|라|라고|라는|란|며|고|다|인|임|입니다|였다|었다|였습니다|었습니다|였고|었고|였으며|었으며|에요|예요|야){0,3}"
)
_PROCLITICS = {regex.compile(r"\p{Arabic}{3}"): "[وفبلك]{0,2}", regex.compile(r"\p{Hebrew}{3}"): "[ובלמהכש]{0,2}"}

_HANGUL = regex.compile(r"\p{Hangul}")
_UNITS = "one|two|three|four|five|six|seven|eight|nine"
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_HAN_NUMERALS = "[\u3007零一二三四五六七八九十百千万萬億亿]"
_SCALES = "hundred|thousand|million|billion|trillion|[万萬億亿]"
_HAN_NUMBER = regex.compile(rf"{_HAN_NUMERALS}(?: {_HAN_NUMERALS})*( [年月日个個人岁歳次回名])?")
_NUMBER = regex.compile(rf"-?[\d.,]*\d|{_UNITS}|{_TENS}")
_THOUSANDS_SEPARATOR = regex.compile(r"(?<=\b\d{1,3})[, ](?=\d{3}\b)")
_SUBSTRING = regex.compile(r"\p{L}+|\d{1,3}$")
_SURROUNDING_PUNCTUATION = " \"'.。"
# No token or rule of `split_tokens` spans a space between two letters, so the segments tokenize independently.
_SEGMENT_BOUNDARY = re.compile(" (?<=[a-z] )(?=[a-z])")
_MIN_EXCERPTED_CHARS = 200


class AnswerFinder:
    """Predicate that is True if a passage contains any of the answers. A yes-or-no answer never matches."""

    def __init__(self, answers: Iterable[str]) -> None:
        variants = {
            variant
            for answer in answers
            if not is_yes_or_no(answer)
            for variant in (answer, *(_THOUSANDS_SEPARATOR.sub(separator, answer) for separator in ", "))
        }
        self._patterns = list(map(AnswerPattern, variants))

    def __call__(self, text: str) -> bool:
        folded = fold_typography(text)
        # Tokenizing dominates the cost, and a substring test rules out most texts without it.
        if not (candidates := [pattern for pattern in self._patterns if pattern.may_occur_in(folded)]):
            return False
        tokens = split_tokens(_select_excerpts(folded, candidates))
        return any(pattern.occurs_in(tokens, text) for pattern in candidates)


class AnswerPattern:
    """One answer's tokens, which must occur consecutively and not as a part of a longer number."""

    def __init__(self, answer: str, tokens: Sequence[str] | None = None) -> None:
        if tokens is None:
            tokens = split_tokens(fold_typography(answer))
            while len(tokens) > 1 and tokens[-1] in _SURROUNDING_PUNCTUATION:
                tokens.pop()
            while len(tokens) > 1 and tokens[0] in "\"'":
                tokens.pop(0)
        self._answer, self._joined = answer.strip(_SURROUNDING_PUNCTUATION), " ".join(tokens)
        self._prefix, self._suffix = _build_boundaries(tokens) if tokens else ("", "")
        # A number's separators are normalized, so only its last digits are guaranteed to occur verbatim.
        self._substrings = [substring for token in tokens for substring in _SUBSTRING.findall(token)]
        self.anchor, self.token_count = max(self._substrings, key=len, default=""), len(tokens)

    def may_occur_in(self, folded: str) -> bool:
        return self.anchor in folded and all(map(folded.__contains__, self._substrings))

    def occurs_in(self, tokens: Sequence[str], text: str) -> bool:
        """Return True if the answer occurs in `tokens`, the tokenization of `text`."""
        joined = f" {' '.join(tokens)} "
        start = joined.find(self._joined) if self._joined else -1
        while start >= 0 and not self._has_boundaries(joined, start):
            start = joined.find(self._joined, start + 1)
        if start < 0:
            return False
        if self._answer in _CASE_SENSITIVE and not text.islower():
            name_pattern = (
                r"(?<=[\w,:][ (*\"]+)A\b|\bA\b(?! (?!(?:is|was|and|or)\b)\w)"
                if self._answer == "A"
                else rf"\b{self._answer}\b"
            )
            return bool(regex.search(name_pattern, text.replace("U.S", "US"), regex.ASCII))
        return True

    def _has_boundaries(self, joined: str, start: int) -> bool:
        before, after = _compile_boundaries(self._prefix, self._suffix)
        return bool(before.match(joined, start) and after.match(joined, start + len(self._joined)))


@cache  # answers share a few boundaries, whereas one pattern for each answer takes a millisecond to compile
def _compile_boundaries(prefix: str, suffix: str) -> tuple[regex.Pattern[str], regex.Pattern[str]]:
    return regex.compile(f"(?<={prefix})"), regex.compile(suffix)


@lru_cache(1024)
def is_yes_or_no(answer: str) -> bool:
    return fold_typography(answer).strip(_SURROUNDING_PUNCTUATION + "!") in _YES_OR_NO


def _select_excerpts(folded: str, patterns: Sequence[AnswerPattern]) -> str:
    """Drop the segments that are too far from every anchor to be in a match or next to one."""
    anchors = sorted({pattern.anchor for pattern in patterns})
    if len(folded) < _MIN_EXCERPTED_CHARS or "" in anchors:
        return folded
    margin = 1 + max(pattern.token_count for pattern in patterns)  # every segment has a token
    pieces = re.split(f"({'|'.join(anchors)})", folded)  # anchors consist of letters or digits
    for index in range(0, len(pieces), 2):
        segments = _SEGMENT_BOUNDARY.split(pieces[index])
        del segments[margin if index else 0 : -margin if index + 1 < len(pieces) else None]
        pieces[index] = " ".join(segments)
    return "".join(pieces)


def _build_boundaries(tokens: Sequence[str]) -> tuple[str, str]:
    """Return the patterns for what may precede and follow `tokens` in a text of space-separated tokens."""
    first, last = tokens[0], tokens[-1]
    prefix = " " + next((proclitics for script, proclitics in _PROCLITICS.items() if script.match(first)), "")
    suffix = _KOREAN_PARTICLES + " " if _HANGUL.match(last) else " "
    if first in _UNITS.split("|"):
        prefix = f"(?<! (?:{_TENS})){prefix}"
    if _NUMBER.fullmatch(last):
        suffix += f"(?!(?:[1-7]/[2-8]|{_SCALES}{f'|{_UNITS}' * (last in _TENS.split('|'))}) )"
    if han_number := _HAN_NUMBER.fullmatch(" ".join(tokens)):
        prefix, suffix = f"(?<!{_HAN_NUMERALS}) ", " " if han_number[1] else f" (?!{_HAN_NUMERALS})"
    return prefix, suffix
