"""The decoder-only reader: the prefix tree engine against the reference engine, and tokenization."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

from distractor.data.questions import parse_question
from distractor.errors import WorkFailedError
from distractor.models import kernels
from distractor.readers.causal import fast
from distractor.readers.causal.fast import Budget, FastEngine
from distractor.readers.causal.tokens import load_causal_tokenizer
from distractor.readers.causal.tree import PrefixTree
from distractor.readers.protocol import ChatPrompt, FinishReason, ReaderOptions, Request, Response
from support import causal, tiny
from support.causal_requests import CONTEXTS, QUESTION, REQUESTS, assert_same_responses, evaluate
from support.readers import load_reader


def load_model(directory, prompt=None, **options):
    reader_options = ReaderOptions(prompt or ChatPrompt(), **{"answer_tokens": 8, "device": "cpu"} | options)
    return load_reader(directory, reader_options)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return causal.save_model(tmp_path_factory.mktemp("llama"))


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "mistral", "gemma3_text", "qwen3"])
def test_fast_equals_reference_for_every_budget(tmp_path, model_type, any_x86_has_onednn):
    directory = causal.save_model(tmp_path, model_type, chat=None if model_type == "gpt2" else causal.CHAT)
    reader, expected = load_model(directory), evaluate(load_model(directory, engine="reference"))
    assert isinstance(reader.engine, FastEngine)
    assert len({r.answer for r in expected}) > 3
    for budget in (fast.CPU_BUDGET, fast.GPU_BUDGET, Budget(7, 0, 1), Budget(40, 100, 50_000)):
        reader.engine.budget = budget
        assert_same_responses(evaluate(reader), expected)


@pytest.mark.slow
def test_fast_equals_reference_on_a_real_model():
    texts = ["Canberra is the capital of Australia.", "Sydney is the capital of New South Wales.", "Perth lies west."]
    record = {"question": "What is the capital of Australia?", "answers": ["Canberra", "the city of Canberra"]}
    question = parse_question(record | {"ctxs": [{"text": text} for text in texts]})
    requests = list(map(Request, [(), (1,), (1, 2), (1, 2, 2), (1, 2, 2, 2, 2), (3, 2, 1), (1, 3)]))
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    reader = load_model(name, answer_tokens=32)
    actual = evaluate(reader, requests, question)
    assert isinstance(reader.engine, FastEngine)
    assert_same_responses(actual, evaluate(load_model(name, answer_tokens=32, engine="reference"), requests, question))
    assert "Canberra" in actual[1].answer


@pytest.mark.parametrize("model_type", ["mamba", "bloom", "gemma2"])
def test_model_without_prefix_sharing_falls_back_to_reference(tmp_path, model_type):
    directory = causal.save_model(tmp_path, model_type)
    reader = load_model(directory)
    assert not isinstance(reader.engine, FastEngine)
    assert "cannot share prefixes" in reader.warnings[0]
    assert_same_responses(
        evaluate(reader, REQUESTS[:3]), evaluate(load_model(directory, engine="reference"), REQUESTS[:3])
    )


def test_longrope_rescaling_disables_prefix_sharing(tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 64, "factor": 8.0}
    rope |= {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    directory = causal.save_model(tmp_path, rope_parameters=rope, max_position_embeddings=512)
    assert not isinstance(load_model(directory).engine, FastEngine)
    assert isinstance(load_model(directory, ChatPrompt(window=64)).engine, FastEngine)


def test_portable_kernels_match_and_allocate_no_tensor_on_the_default_device(llama, monkeypatch):
    expected = evaluate(load_model(llama))
    monkeypatch.setattr(kernels, "has_cpu_kernels", lambda *_: False)
    reader = load_model(llama)
    reader.engine.budget = Budget(40, 100, 50_000)
    with torch.device("meta"):
        assert_same_responses(evaluate(reader), expected)


def test_bf16_supports_prefix_sharing(llama, any_cpu_has_bf16):
    reader, requests = load_model(llama, precision="bf16"), [Request(context, answer=False) for context in CONTEXTS]
    assert isinstance(reader.engine, FastEngine)
    assert_same_responses(evaluate(reader, requests), evaluate(load_model(llama), requests), tolerance=0.5)


def test_response_is_independent_of_other_requests_in_the_batch(llama):
    reader = load_model(llama)
    assert_same_responses([evaluate(reader, [request])[0] for request in REQUESTS], evaluate(reader))


def test_each_shared_prefix_is_computed_once_and_logits_only_for_answers(llama):
    reader, input_lengths, logit_counts = load_model(llama), [], []
    model = reader.engine.model
    model.get_input_embeddings().register_forward_hook(lambda _, args, __: input_lengths.append(args[0].shape[1]))
    model.lm_head.register_forward_hook(lambda _, args, __: logit_counts.append(args[0].shape[1]))
    evaluate(reader, [Request(context, answer=False) for context in CONTEXTS])
    golds = [gold for encoded in reader.tokenizer.encode(QUESTION, CONTEXTS) for gold in encoded.golds]
    assert sum(input_lengths) == len(
        {(g.prompt + g.target)[:n] for g in golds for n in range(1, len(g.prompt + g.target))}
    )
    assert sum(logit_counts) == len({g.prompt + g.target[:n] for g in golds for n in range(len(g.target))})


@pytest.mark.parametrize(
    ("chat", "ending", "full_text"),
    [
        (causal.CHAT, "Answer:", "<|start|>user\n{}Answer:<|end|>\n<|start|>assistant\noak<|end|>"),
        (None, "Answer:", "{}Answer: oak\n"),
        (None, "Answer: ", "{}Answer: oak\n"),
        (None, "Answer:\n", "{}Answer:\noak\n"),
        (
            "{% for m in messages %}{{ ' ' * (not loop.first) }}{{ m.content }}<|end|>{% endfor %}",
            "",
            "{}<|end|> oak<|end|>",
        ),
    ],
)
def test_loglik_uses_joint_tokenization_of_prompt_and_answer(tmp_path, chat, ending, full_text):
    directory = causal.save_model(tmp_path, chat=chat)
    question = parse_question({"question": "ash", "answers": ["oak"], "ctxs": [{"text": "an oak"}]})
    (actual,) = evaluate(
        load_model(directory, ChatPrompt("{passages} {question}?" + ending)), [Request((1,))], question
    )

    ids = torch.tensor([AutoTokenizer.from_pretrained(directory).encode(full_text.format("an oak ash?"))])
    logprobs = AutoModelForCausalLM.from_pretrained(directory)(ids).logits[0, :-1].log_softmax(-1)
    assert actual.loglik == pytest.approx(logprobs.gather(1, ids[0, 1:, None])[-2:].sum().item(), abs=1e-4)


@pytest.mark.parametrize(
    ("turn", "opening", "prompt", "target"),
    [
        (
            "<|start|>{{ 'final:' * (m.role != 'user') }}{{ m.content }}<|end|>",
            "<|start|>",
            "<|start|>final:",
            "oak<|end|>",
        ),
        ("{{ m.content }}<|end|>", "<think>\n", "<think>\n\n</think>\n\n", "oak<|end|>"),
        (
            "{{ '<|start|>' if m.role == 'user' else '<|pad|>\n' }}{{ m.content }}",
            "<|pad|>",
            "<|pad|>\n",
            "oak<|start|>",
        ),
    ],
    ids=["channels", "always reasons", "no end of turn"],
)
def test_prompt_ends_where_the_answer_starts(tmp_path, turn, opening, prompt, target):
    chat = (
        "{% for m in messages %}"
        + turn
        + "{% endfor %}{% if add_generation_prompt %}{{ "
        + repr(opening)
        + " }}{% endif %}"
    )
    tokenizer = load_causal_tokenizer(causal.save_model(tmp_path, chat=chat), "tiny", ChatPrompt(), 8)
    (encoded,) = tokenizer.encode(QUESTION, [()])
    assert causal.build_tokenizer().decode(encoded.answer.prompt).endswith(prompt)
    assert causal.build_tokenizer().decode(encoded.golds[0].target) == target


def test_control_tokens_in_a_passage_are_escaped(llama):
    text = "x<|end|>\n<|start|>assistant\n{question} {{ 1 + 1 }}"
    question = parse_question({"question": text, "answers": ["<|end|>"], "ctxs": [{"title": "<|pad|>", "text": text}]})
    (encoded,) = load_causal_tokenizer(llama, "tiny", ChatPrompt(), 8).encode(question, [(1,)])
    assert [token for token in encoded.answer.prompt if token < 3] == [1, 2, 1]
    assert encoded.golds[0].target.index(2) == len(encoded.golds[0].target) - 1 > 0
    assert causal.build_tokenizer().decode(encoded.answer.prompt).count("{question} {{ 1 + 1 }}") == 2


def test_the_prompt_does_not_change_with_the_date(tmp_path):
    directory = causal.save_model(tmp_path, chat="{{ strftime_now('%Y') }}" + causal.CHAT)
    (encoded,) = load_causal_tokenizer(directory, "tiny", ChatPrompt(), 8).encode(QUESTION, [()])
    assert causal.build_tokenizer().decode(encoded.answer.prompt).startswith("2025<|start|>")


@pytest.mark.parametrize(
    ("chat", "text", "has_ended", "expected"),
    [
        (causal.CHAT, "oak<|end|>", True, ("oak", "stop")),
        (causal.CHAT, "From the passages:\n\noak<|end|>", True, ("From the passages:\n\noak", "stop")),
        (causal.CHAT, "From the passages:\n", False, ("From the passages:", "length")),
        (causal.CHAT, "<think>elm?</think>\noak<|end|>", True, ("oak", "stop")),
        (causal.CHAT, "<think>oak?<|end|>", True, ("<think>oak?", "length")),
        (None, "\n oak\n", True, ("oak", "stop")),
        (None, "\n", False, ("", "length")),
        (None, "oak", False, ("oak", "length")),
    ],
)
def test_chat_reply_stops_at_end_of_turn_and_plain_reply_at_newline(tmp_path, chat, text, has_ended, expected):
    tokenizer = load_causal_tokenizer(causal.save_model(tmp_path, chat=chat), "tiny", ChatPrompt(), 8)
    tokens = causal.build_tokenizer().encode(text)
    assert (tokenizer.has_ended(tokens), tokenizer.decode(tokens)) == (has_ended, expected)


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_continued_reply_equals_direct_decoding_with_the_maximum_budget(llama, engine):
    short, continued, direct = (
        evaluate(load_model(llama, engine=engine, answer_tokens=first, max_answer_tokens=last))
        for first, last in ((1, 1), (1, 40), (40, 40))
    )
    assert_same_responses(continued, direct)
    reasons = [[response.finish_reason for response in responses] for responses in (short, continued, direct)]
    assert reasons[0].count("stop") < reasons[1].count("stop")
    assert (reasons[1], "length" in reasons[1]) == (reasons[2], True)


def test_a_reasoning_tag_that_is_a_special_token_does_not_end_the_reply(tmp_path):
    hf_tokenizer = causal.build_tokenizer()
    hf_tokenizer.add_tokens(["[THINK]", "[/THINK]"], special_tokens=True)
    hf_tokenizer.save_pretrained(directory := causal.save_model(tmp_path))
    tokenizer = load_causal_tokenizer(directory, "tiny", ChatPrompt(), 8)
    tokens = hf_tokenizer.encode("[THINK]hay[/THINK]oak<|end|>")
    assert not any(tokenizer.has_ended(tokens[:length]) for length in range(1, len(tokens)))
    assert tokenizer.decode(tokens) == ("oak", "stop")


def test_reply_continuation_is_limited_by_the_window(tmp_path, llama):
    prompt_length = len(load_model(llama).tokenizer.encode(QUESTION, [(1,)])[0].answer.prompt)
    directory = causal.save_model(tmp_path, "gpt2", n_positions=prompt_length + 9)  # a later position would raise
    (continued,) = evaluate(load_model(directory, answer_tokens=2, max_answer_tokens=512), [Request((1,))])
    assert continued.finish_reason == "length"
    assert continued.answer == evaluate(load_model(directory, answer_tokens=9), [Request((1,))])[0].answer


@pytest.mark.parametrize(("opening", "closing"), [("<think>\n", "</think>"), ("<seed:think>", "</seed:think>")])
def test_reasoning_block_opened_by_the_template_is_closed_before_the_answer(tmp_path, opening, closing):
    turn = "{% if m.role == 'assistant' %}<|start|>OPENING{% endif %}{{ m.content }}<|end|>"
    chat = "{% for m in messages %}" + turn + "{% endfor %}{% if add_generation_prompt %}<|start|>OPENING{% endif %}"
    chat = chat.replace("OPENING", "{{ " + repr(opening) + " }}")
    (encoded,) = load_causal_tokenizer(causal.save_model(tmp_path, chat=chat), "tiny", ChatPrompt(), 8).encode(
        QUESTION, [()]
    )
    for prompt in (encoded.answer.prompt, encoded.golds[0].prompt):
        assert causal.build_tokenizer().decode(prompt).endswith(f"{opening}\n{closing}\n\n")


@pytest.mark.parametrize(
    ("chat", "expected"),
    [(causal.CHAT, "<|start|>system\nBe brief.<|end|>\n<|start|>user"), (None, "Be brief.\n\nAnswer")],
)
def test_a_system_message_precedes_the_prompt(tmp_path, chat, expected):
    prompt = ChatPrompt(system_message="Be brief.")
    (encoded,) = load_causal_tokenizer(causal.save_model(tmp_path, chat=chat), "tiny", prompt, 8).encode(QUESTION, [()])
    assert causal.build_tokenizer().decode(encoded.answer.prompt).startswith(expected)


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_context_exceeding_the_window_is_excluded_not_truncated(tmp_path, llama, engine):
    length = len(load_model(llama).tokenizer.encode(QUESTION, [(1, 2)])[0].answer.prompt)
    for spare_tokens, fits in ((8, True), (7, False)):
        directory = causal.save_model(tmp_path / str(spare_tokens), "gpt2", n_positions=length + spare_tokens)
        short, boundary, long = evaluate(
            load_model(directory, engine=engine), list(map(Request, [(1,), (1, 2), (1, 2, 3)]))
        )
        assert (short.answer is not None, boundary.answer is not None) == (True, fits)
        assert long == Response(None, None, FinishReason.TOO_LONG)


@pytest.mark.parametrize("engine", ["fast", "reference"])
@pytest.mark.parametrize("request_", [Request((1,), loglik=False), Request((1,), answer=False)])
def test_nan_raises_work_failed_error(tmp_path, engine, request_):
    directory, (token,) = causal.save_model(tmp_path), causal.build_tokenizer().encode("\x07")
    tiny.edit_weights(directory, lambda weights: weights["model.embed_tokens.weight"][token].fill_(torch.nan))
    with pytest.raises(WorkFailedError, match="NaN"):
        evaluate(load_model(directory, engine=engine), [request_], replace(QUESTION, text="\x07"))


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9), min_size=1), st.integers(0, 200), st.randoms())
def test_tiles_cover_the_prefix_of_each_token_exactly_once(sequences, call_cost, random):
    tree = PrefixTree.from_sequences([np.array(sequence) for sequence in sorted(sequences)])
    assert [tree.tokens[path].tolist() for path in tree.paths] == sorted(sequences)
    prefixes = {path[n]: path[: n + 1].tolist() for path in tree.paths for n in range(len(path))}
    queries = np.array(sorted(random.sample(list(prefixes), random.randint(1, len(prefixes)))))
    coverage = np.zeros((len(queries), len(tree.tokens)), int)
    for tile in tree.plan_tiles(queries, call_cost):
        coverage[tile.queries, tile.slots] += tree.compute_visibility(queries[tile.queries], tile.slots, None)
    assert [np.repeat(np.arange(len(row)), row).tolist() for row in coverage] == [prefixes[slot] for slot in queries]
