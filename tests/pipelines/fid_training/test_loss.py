"""The packed loss against a padded reference FiD on unmodified transformers."""

import random

import pytest
import torch
from plain_fid import compute_padded_loss

from distractor.models.weights import load_t5
from distractor.pipelines.fid_training import packed_loss
from distractor.pipelines.fid_training.packed_loss import Example, compute_summed_loss
from distractor.pipelines.fid_training.trainer import FidTrainer
from distractor.readers.fid.tokens import load_fid_tokenizer
from distractor.readers.protocol import FidPrompt
from distractor.settings.training import Recipe
from distractor.training.dropout import apply_dropout
from support import tiny
from support.questions import build_question


def build_tokens(length):
    return (*random.Random(length).choices(range(3, 60), k=length - 1), 1)


EXAMPLES = [
    Example([build_tokens(9), build_tokens(30), build_tokens(4)], build_tokens(3)),
    Example([build_tokens(9)[::-1]], build_tokens(3)[::-1]),
    Example([build_tokens(17), build_tokens(9), build_tokens(5), build_tokens(26)], build_tokens(6)),
]
TARGET_TOKEN_COUNT = 12


def collect_gradients(model, loss=None):
    if loss is not None:
        loss.backward()
    gradients_by_name = {name: weight.grad.clone() for name, weight in model.named_parameters()}
    model.zero_grad()
    return gradients_by_name


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("variant", ["t5", "flan", "mt5"])
def test_loss_and_gradients_match_padded_reference(tmp_path, variant, recompute):
    model = load_t5(tiny.save_reader(tmp_path, variant), variant)
    expected = compute_padded_loss(model, EXAMPLES, 40)
    with torch.device("meta"):
        actual = compute_summed_loss(model, EXAMPLES, recompute) / TARGET_TOKEN_COUNT
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        collect_gradients(model, actual), collect_gradients(model, expected), atol=2e-5, rtol=1e-4
    )


def test_no_padding_reaches_a_layer(tiny_reader):
    model, token_counts = load_t5(tiny_reader, "tiny"), []
    for layer in (
        model.encoder.block[1].layer[1].DenseReluDense.wo,
        model.decoder.block[0].layer[1].EncDecAttention.k,
        model.lm_head,
    ):
        layer.register_forward_hook(lambda _, args, __: token_counts.append(args[0].shape[:-1].numel()))
    compute_summed_loss(model, EXAMPLES)
    assert token_counts == [109, 109, TARGET_TOKEN_COUNT]


def test_activation_checkpointing_reuses_dropout_masks(tiny_reader):
    model, gradients_by_mode = load_t5(tiny_reader, "tiny").train(), []
    for recompute in (False, True):
        torch.manual_seed(0)
        gradients_by_mode.append(collect_gradients(model, compute_summed_loss(model, EXAMPLES, recompute)))
    torch.testing.assert_close(*gradients_by_mode)
    assert compute_summed_loss(model, EXAMPLES) != compute_summed_loss(model, EXAMPLES)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_zeroes_expected_fraction_and_preserves_mean(dtype):
    torch.manual_seed(0)
    x = torch.ones(301, 997, dtype=dtype, requires_grad=True)
    y = apply_dropout(x, 0.1)
    y.sum().backward()
    assert (y == 0).float().mean() == pytest.approx(0.1, abs=0.002)
    assert y.detach().float().mean() == pytest.approx(1, abs=0.004)
    assert torch.equal(x.grad, y)


@pytest.mark.parametrize("token_limit", [None, 60])
def test_accumulated_gradients_match_full_batch_with_and_without_oom(tiny_reader, tmp_path, monkeypatch, token_limit):
    model, sizes = load_t5(tiny_reader, "tiny"), []
    expected = collect_gradients(model, compute_padded_loss(model, EXAMPLES, 40))
    model.encoder.config.dropout_rate = model.decoder.config.dropout_rate = 0

    def compute_loss_or_raise_oom(model, examples, recompute):
        if token_limit and sum(example.token_count for example in examples) > token_limit:
            raise torch.OutOfMemoryError
        sizes.append((len(examples), recompute))
        return compute_summed_loss(model, examples, recompute)

    monkeypatch.setattr(packed_loss, "compute_summed_loss", compute_loss_or_raise_oom)
    recipe, questions = Recipe(data="given", pass_tokens=110 if token_limit else 55), [build_question(0)]
    trainer = FidTrainer(
        model, load_fid_tokenizer(tiny_reader, "tiny", FidPrompt()), questions, questions, recipe, 0, tmp_path
    )
    trainer.training_step(model, {"examples": EXAMPLES})
    assert sizes == [(2, False), (1, True)]
    torch.testing.assert_close(collect_gradients(model), expected, atol=2e-5, rtol=1e-4)
