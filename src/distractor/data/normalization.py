"""Canonical tokens for comparing answers: typography is removed, and whatever changes the meaning is kept."""

import re
import unicodedata
from functools import lru_cache

import regex

from distractor.data.tokenization import UNSPACED_SCRIPTS

_TYPOGRAPHY = (
    dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u02bc\u00b4", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f\u00ab\u00bb\u2033\u300c\u300d\u300e\u300f", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u2014\u2015", " - ")  # an em dash is never a minus sign
    | dict.fromkeys("\u00ad\u200b\u2060\ufeff\u200e\u200f\u2122\u00ae", "")
    | {"\u266f": "#", "\u0130": "I"}
    # NFKC alone would turn 2½ into 21/2.
    | {fraction: " " + unicodedata.normalize("NFKC", fraction).replace("\u2044", "/") for fraction in "¼½¾⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"}
)
_TRANSLATION = str.maketrans(
    _TYPOGRAPHY | {chr(code): str(int(chr(code))) for code in range(0x80, 0x10000) if chr(code).isdecimal()}
)
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_NON_ASCII = re.compile(r"[^\x00-\x7f][^\x00-\x7f]*")  # `re` scans faster for a leading set than for a repeat
_CACHE_SIZE = 1024  # each metric compares a reply with each of its question's gold answers

# 1,000 and 1,00,000 and 1 000
_GROUPED_NUMBER = regex.compile(
    r"(?<![\d.,])\d{1,3}(?:(?:,\d{2,3})*,\d{3}|(?: \d{3}){0,3} 0\d\d(?: \d{3}){0,3})(?!,?\d)"
)
_ZERO_CENTS = regex.compile(r"\.00(?!\.?\d)(?<=\d\.00)")
_BARE_DECIMAL = regex.compile(r"\.(?=\d)(?<![^\s(\-]\.)")
_SIGN_BEFORE_CURRENCY = regex.compile(r"-(?<![^\s(]-)(\p{Sc})(?=\d)")

_DIGIT = re.compile("[0-9]")
_PLAIN_WORDS = re.compile("[a-z ]*+")

_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED_SCRIPTS}\p{{Hangul}}]]"
_MINUS_SIGN = rf"(?<![^\s(\[=:~*\"'<>\p{{Sc}}{UNSPACED_SCRIPTS}])(?<!\d\s)-(?=\d)"
_INSIDE_NUMBER = (
    r"(?<=\d)(?:(?!(?<=\d\.\d{1,2})\.\d{4})\.(?=\d)"  # 2.5, but not the year of 5.6.2010
    r"|,(?=\d{1,3}(?!\d))|:(?=\d\d(?!\d))|(?<!\d{3})/(?=\d{1,2}(?!\d)))"  # 2,5 and 5:30 and 1/5
)
# C++, C#, A+ and O-
_SIGN_SUFFIX = rf"(?<=\p{{L}})(?:\+\+|(?<!{_LETTER}{{3}})[+#](?![+#]|{_LETTER})|(?<=\b(?:[a-o]|ab))-(?!-|{_LETTER}))"
_TOKEN = regex.compile(
    r"[a-z]++(?= )|"  # fast path for the most frequent case of the next alternative
    rf"(?:{_MINUS_SIGN})?{_LETTER}++(?:(?:{_INSIDE_NUMBER}){_LETTER}++)*+(?:{_SIGN_SUFFIX})?"
    rf"|[{UNSPACED_SCRIPTS}]\p{{M}}*|\p{{Hangul}}+|[^\p{{Z}}\p{{C}}\-]",
    regex.V1,
)

_INITIALS = regex.compile(r"(?<![\p{L}\p{N}])\p{L}(?:\.\p{L})+(?![\p{L}\p{N}])")
_LETTER_NOUNS = "vitamin|hepatitis|influenza|type|group|class|grade|series?|plan|category|model|option"
# The `a` of `vitamin a deficiency` is not an article, nor is that of `a-ha`.
_ARTICLE_A = regex.compile(rf"a(?<![^\s\"'(*]a)(?<!(?:{_LETTER_NOUNS}) a)\.?\s+(?=[\w$])")
_CONTENT_CHARACTER = regex.compile(r"[[\p{L}\p{N}\p{Sm}\p{So}]--[~|<>≤≥°]]", regex.V1)
_QUANTITY = regex.compile(r"(?:([\p{Sc}<>≤≥]) ?)?(\d[\d.,]*+)(?: ?([\p{Sc}%°])(?!\d))?")


def fold_typography(text: str) -> str:
    """Return `text` in lower case, with one form of each quote, dash, digit and full-width character."""
    return (text if text.isascii() else unicodedata.normalize("NFKC", _NON_ASCII.sub(_fold_run, text))).casefold()


def _fold_run(match: re.Match[str]) -> str:
    # NFKC alone would turn 10² into 102.
    is_exponent = match[0][0] in _SUPERSCRIPTS and match.string[match.start() - 1 : match.start()].isdigit()
    return "^" * is_exponent + match[0].translate(_TRANSLATION)


def split_tokens(folded: str) -> list[str]:
    """Split the output of `fold_typography`. A number is one token with its sign, and a hyphen counts as a space."""
    if _PLAIN_WORDS.fullmatch(folded):
        return folded.split()
    if _DIGIT.search(folded):
        folded = _GROUPED_NUMBER.sub(lambda match: match[0].replace(",", "").replace(" ", ""), folded)
        folded = _BARE_DECIMAL.sub("0.", _SIGN_BEFORE_CURRENCY.sub(r"\1-", _ZERO_CENTS.sub("", folded)))
    return _TOKEN.findall(folded)


@lru_cache(_CACHE_SIZE)
def normalize_tokens(text: str) -> tuple[str, ...]:
    """Return the tokens without punctuation, unit symbols or articles, unless that leaves none, as for `*` or `A`."""
    folded = fold_typography(text)
    joined = _INITIALS.sub(lambda match: match[0].replace(".", ""), folded) if "." in folded else folded
    tokens = split_tokens(_ARTICLE_A.sub("", joined.replace("&", " and ")))
    words = [token for token in tokens if token.isalnum() or _CONTENT_CHARACTER.search(token)]
    # The `an` of `li an` is not an article.
    return tuple([word for word in words[:-1] if word not in ("the", "an")] + words[-1:] or folded.split())


@lru_cache(_CACHE_SIZE)
def normalize_answer(text: str) -> str:
    """Return a key that is equal for two spellings of one answer. Only the spaces between numbers are kept."""
    return re.sub(r" (?:(?<!\d )|(?![\d-]))", "", " ".join(normalize_tokens(text)))


def have_conflicting_units(first: str, second: str) -> bool:
    """Return True for `$5` and `£5`: one number with a unit symbol in both texts, and never the same symbol."""
    units = _find_units(second)
    other_units = _find_units(first) if units else {}
    return any(symbols.isdisjoint(other_units[number]) for number, symbols in units.items() if number in other_units)


@lru_cache(_CACHE_SIZE)
def _find_units(text: str) -> dict[str, set[str]]:
    units: dict[str, set[str]] = {}
    for prefix, number, suffix in _QUANTITY.findall(fold_typography(text)):
        if prefix or suffix:
            units.setdefault(number.replace(",", "").rstrip("."), set()).update(prefix + suffix)
    return units
