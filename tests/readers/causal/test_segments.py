"""Tokenization by segments against tokenization of whole texts."""

from functools import cache
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, PretrainedConfig, PreTrainedTokenizerFast
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

from distractor.data.records import Passage, Question
from distractor.readers.causal.reader import CausalReader, EngineOutput
from distractor.readers.causal.segments import find_excerpt_length
from distractor.readers.causal.tokens import CausalTokenizer
from distractor.readers.protocol import ChatPrompt, Request
from support import causal
from support.questions import WORDS, build_question

FRAGMENTS = [*WORDS[:4], "a", "A", "1", "2024", "\n", "\n\n", "\n\n", "\r\n", " ", "  ", "\t", " " * 40, "x" * 40]
FRAGMENTS += [".", "'s", '"', "/", "_", "\u0301", "\u00a0", "\u2581", "\u6771\u4eac", "\U0001f600", "\ufb01", "\u03a3"]
FRAGMENTS += ["<|end|>", "<|strip|>", "\x00"]
paragraphs = st.lists(st.sampled_from(FRAGMENTS) | st.characters(codec="utf-8"), max_size=6).map("".join)

BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
REPLACE_SPACES = normalizers.Replace(" ", "\u2581")
# name -> normalizer, pre-tokenizer, and whether training can merge tokens across lines
PIPELINES = {
    "byte-level, prefix space": (None, pre_tokenizers.ByteLevel(add_prefix_space=True), True),
    "qwen": (
        normalizers.NFC(),
        pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(PRETOKENIZE_REGEX), "isolated"), BYTES]),
        True,
    ),
    "llama 2": (None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False), False),
    "llama 2, legacy": (normalizers.Sequence([normalizers.Prepend("\u2581"), REPLACE_SPACES]), None, False),
    "gemma": (REPLACE_SPACES, None, False),
    "tokens span lines": (normalizers.Strip(), BYTES, True),
}
SEPARABLE = [name for name in PIPELINES if name != "tokens span lines"]
PUBLISHED = ["google/flan-t5-small"]
PUBLISHED += [pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=pytest.mark.slow)]


def train_tokenizer(name):
    normalizer, pre_tokenizer, merges_lines = PIPELINES[name]
    bpe = Tokenizer(models.BPE(byte_fallback=True))
    bpe.normalizer, bpe.pre_tokenizer = normalizer, pre_tokenizer
    corpus = [f"{a}{gap}{b}" for a in FRAGMENTS for b in FRAGMENTS for gap in ("", " ", "\n\n")]
    corpus = corpus if merges_lines else [*(line for text in corpus for line in text.split("\n")), "\n\n"]
    special_tokens = ["<|start|>", "<|end|>", *(f"<0x{byte:02X}>" for byte in range(256))]
    options = {"special_tokens": special_tokens, "initial_alphabet": BYTES.alphabet(), "show_progress": False}
    bpe.train_from_iterator(corpus, trainers.BpeTrainer(vocab_size=1200, **options))
    bpe.add_tokens([AddedToken("<|strip|>", lstrip=True, rstrip=True, normalized=False)])
    bpe.post_processor = processors.TemplateProcessing("<|start|> $A", special_tokens=[("<|start|>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token="<|end|>")


@cache
def build_tokenizer(name, has_template):
    tokenizer = train_tokenizer(name) if name in PIPELINES else AutoTokenizer.from_pretrained(name)
    tokenizer.chat_template = (tokenizer.chat_template or causal.CHAT) if has_template else None
    return CausalTokenizer(tokenizer, PretrainedConfig(), ChatPrompt(), 8)


@pytest.mark.parametrize("has_template", [False, True])
@pytest.mark.parametrize("name", [*PIPELINES, *PUBLISHED])
@settings(max_examples=40)
@given(st.lists(paragraphs, min_size=3, max_size=3), st.lists(st.lists(st.integers(0, 2), max_size=5), min_size=1))
@example(["<|strip|>" + " " * 40, "a", "1" + "x" * 40], [[0, 1], [0, 2, 1], [2, 2, 0]])
def test_segments_give_the_ids_of_whole_texts(name, has_template, pool, selections):
    tokenizer = build_tokenizer(name, has_template)
    pool += [WORDS[0] + paragraph for paragraph in pool]
    texts = ["\n\n".join(pool[index + offset] for index in indices) for indices in selections for offset in (0, 3)]
    encode = tokenizer.create_prompt_encoder()
    assert encode(texts[:1]) + encode(texts[1:]) == tokenizer.encode_texts(texts)


@pytest.mark.parametrize("has_template", [False, True])
@pytest.mark.parametrize("name", [*PIPELINES, *PUBLISHED])
@given(st.lists(st.tuples(paragraphs, paragraphs), min_size=2, max_size=2), paragraphs, paragraphs)
def test_contexts_and_gold_answers_equal_those_of_whole_prompts(name, has_template, passages, text, answer):
    tokenizer, contexts = build_tokenizer(name, has_template), [(), (1,), (1, 2), (2, 2, 1)]
    question = Question("q", text, (answer,), tuple(Passage("p", *passage, False) for passage in passages))
    assert tokenizer.encode(question, contexts) == tokenizer.encode(question, contexts, tokenizer.encode_texts)


@pytest.mark.parametrize("name", [*SEPARABLE, *PUBLISHED])
def test_a_passage_is_tokenized_once_per_question(name, monkeypatch):
    tokenizer, question, texts = build_tokenizer(name, True), build_question(3), []
    encode_texts = tokenizer.encode_texts
    monkeypatch.setattr(tokenizer, "encode_texts", lambda batch: texts.extend(batch) or encode_texts(batch))
    engine = SimpleNamespace(run=lambda *_: EngineOutput())
    opened = CausalReader(tokenizer, engine, [8]).open(question)
    for contexts in ([(1, 2), (1, 2, 2, 2)], [(2, 1), (3, 1, 2)]):
        opened.evaluate([Request(context, loglik=False, answer=False) for context in contexts])
    passage = question.get_passage(1)
    assert sum(text.count(f"{passage.title}\n{passage.text}") for text in texts) == 1


def test_a_unigram_model_without_word_splitting_needs_whole_texts():
    unigram = Tokenizer(models.Unigram([("a", -1.0)], unk_id=0))
    unigram.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    assert find_excerpt_length(PreTrainedTokenizerFast(tokenizer_object=unigram)) is None


@pytest.mark.parametrize("length", [1, 41], ids=["visible in the excerpt", "caused by text before the excerpt"])
def test_token_that_spans_a_junction_but_no_anchor_is_kept(length):
    merges = [("x", "x"), ("x", "\n"), ("x\n", "\n"), ("x\n\n", "b")]
    vocabulary = {token: index for index, token in enumerate([*"abx\n", *map("".join, merges)])}
    backend = Tokenizer(models.BPE(vocabulary, merges))
    tokenizer = CausalTokenizer(PreTrainedTokenizerFast(tokenizer_object=backend), PretrainedConfig(), ChatPrompt(), 8)
    (ids,) = tokenizer.create_prompt_encoder()(["x" * length + "\n\nb"])
    assert ids == (vocabulary["xx"],) * (length // 2) + (vocabulary["x\n\nb"],)
