"""DPR's simple tokenizer, extended to scripts without spaces.

Stored features and the Attentive Reader's vocabularies depend on its output, so it must not change.
"""

import unicodedata

import regex

# Scripts written without spaces are split into characters.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_TOKEN = regex.compile(
    rf"[{UNSPACED_SCRIPTS}]\p{{M}}*|[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]+|[^\p{{Z}}\p{{C}}]", regex.V1
)
# Maps the ASCII bytes that no word contains to a space. Other bytes of UTF-8 are unchanged.
_SEPARATORS_TO_SPACE = bytes(code if code > 127 or chr(code).isalnum() else ord(" ") for code in range(256))


def fold_case(text: str) -> str:
    return unicodedata.normalize("NFD", text).lower()


def tokenize(text: str) -> list[str]:
    """Return runs of letters, digits and marks, and single other visible characters, in lower case."""
    return _TOKEN.findall(fold_case(text))


def split_words(text: str) -> list[str]:
    """Return the tokens that start with a letter or digit. Only the chunks that are not ASCII need the pattern."""
    encoded = fold_case(text).encode(errors="replace")  # a lone surrogate becomes `?`, a separator as well
    chunks = encoded.translate(_SEPARATORS_TO_SPACE).decode().split()
    if text.isascii():
        return chunks
    words: list[str] = []
    for chunk in chunks:
        if chunk.isascii():
            words.append(chunk)
        else:
            words += (token for token in _TOKEN.findall(chunk) if token[0].isalnum())
    return words
