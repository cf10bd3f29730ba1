"""Tokenize texts that share paragraphs, each distinct paragraph once, with the same ids as whole-text tokenization.

A text is split into *segments* after each empty line that a letter or digit follows. Tokenizers treat the start and the
end of a text specially, so a segment is tokenized between *anchors* that stand in for its neighbors, and the anchors'
ids are removed. Each distinct *junction* of two segments is then verified on an excerpt of the actual text. A text with
a junction that fails, as where a token spans it, is tokenized whole.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

from distractor.models.types import Tokens

_SEGMENT_END = re.compile(r"\n\n(?=[^\W_])")
_LEFT_ANCHOR, _RIGHT_ANCHOR = "a\n", "a"
_MIN_EXCERPT_CHARACTERS = 16


class _Segment(NamedTuple):
    text: str
    is_first: bool
    is_last: bool


class SegmentEncoder:
    """Caches every segment that it encodes, so use one instance per question."""

    def __init__(self, encode_texts: Callable[[list[str]], list[Tokens]], excerpt_length: int) -> None:
        self._encode_texts = encode_texts
        self._excerpt_length = excerpt_length
        self._left_ids, both_anchors = encode_texts([_LEFT_ANCHOR, _LEFT_ANCHOR + _RIGHT_ANCHOR])
        self._right_ids = both_anchors[len(self._left_ids) :]
        self._ids: dict[_Segment, Tokens | None] = {}  # None if the segment's tokens merge with an anchor's
        self._is_separable: dict[tuple[_Segment, _Segment], bool] = {}

    def encode_texts(self, texts: Sequence[str]) -> list[Tokens]:
        """Return the ids that the constructor's `encode_texts` gives."""
        rows = list(map(_split_segments, texts))
        self._encode_segments(chain.from_iterable(rows))
        self._verify_junctions(chain.from_iterable(map(pairwise, rows)))
        joined = [self._join_segments(row) if all(map(self._is_separable.get, pairwise(row))) else None for row in rows]
        whole = iter(self._encode_texts([text for text, ids in zip(texts, joined, strict=True) if ids is None]))
        return [next(whole) if ids is None else ids for ids in joined]

    def _encode_segments(self, segments: Iterable[_Segment]) -> None:
        missing = [segment for segment in dict.fromkeys(segments) if segment not in self._ids]
        texts = [_LEFT_ANCHOR * (not s.is_first) + s.text + _RIGHT_ANCHOR * (not s.is_last) for s in missing]
        for segment, ids in zip(missing, self._encode_texts(texts), strict=True):
            left, right = self._left_ids * (not segment.is_first), self._right_ids * (not segment.is_last)
            inner = ids[len(left) : len(ids) - len(right)]
            self._ids[segment] = inner if left + inner + right == ids else None

    def _verify_junctions(self, junctions: Iterable[tuple[_Segment, _Segment]]) -> None:
        excerpts = {
            pair: self._extract_excerpts(*pair) for pair in dict.fromkeys(junctions) if pair not in self._is_separable
        }
        self._encode_segments(chain.from_iterable(excerpts.values()))
        expected = self._encode_texts([tail.text + head.text for tail, head in excerpts.values()])
        for (junction, excerpt), expected_ids in zip(excerpts.items(), expected, strict=True):
            left, right, tail, head = (self._ids[segment] for segment in (*junction, *excerpt))
            # BPE keeps a boundary if it keeps it between the two adjacent tokens, so the excerpt needs the same two.
            self._is_separable[junction] = bool(
                left
                and right
                and tail
                and head
                and (left[-1], right[0], tail + head) == (tail[-1], head[0], expected_ids)
            )

    def _extract_excerpts(self, left: _Segment, right: _Segment) -> tuple[_Segment, _Segment]:
        """Return the text around a junction. It includes all whitespace, which an added token may consume."""
        tail = left.text[max(0, len(left.text.rstrip()) - self._excerpt_length) :]
        return _Segment(tail, True, False), _Segment(right.text[: self._excerpt_length], False, True)

    def _join_segments(self, segments: Sequence[_Segment]) -> Tokens:
        ids: list[int] = []
        for segment in segments:
            ids += self._ids[segment] or ()
        return tuple(ids)


def find_excerpt_length(tokenizer: Any) -> int | None:
    """Return the characters to verify on each side of a junction, or None if `tokenizer` needs whole texts."""
    if (backend := getattr(tokenizer, "backend_tokenizer", None)) is None:
        return None
    # A unigram model breaks ties by a rounded sum over its whole input, so it is local only if that is one word.
    splits_words = backend.pre_tokenizer and len(backend.pre_tokenizer.pre_tokenize_str("a b")) > 1
    if type(backend.model).__name__ != "BPE" and not splits_words:
        return None
    return max([_MIN_EXCERPT_CHARACTERS, *map(len, tokenizer.get_added_vocab())])


def _split_segments(text: str) -> list[_Segment]:
    *paragraphs, last = _SEGMENT_END.split(text)
    segments = [_Segment(paragraph + "\n\n", index == 0, False) for index, paragraph in enumerate(paragraphs)]
    return [*segments, _Segment(last, not paragraphs, True)]
