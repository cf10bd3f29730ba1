"""Input encodings, and the equivalence of each model with its transformers reference."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from transformers import AutoModel, AutoModelForMultipleChoice, AutoModelForSequenceClassification

from distractor.data.items import Item
from distractor.errors import BadInputError
from distractor.pipelines.choice import loading
from distractor.pipelines.choice.attentive import BiGru
from distractor.pipelines.choice.encoding import load_encoder
from distractor.pipelines.choice.prediction import predict_items
from distractor.pipelines.choice.vocabulary import build_vocabulary
from support.choice import BERT_LIKE, VOCABULARY, build_design, save_encoder

ITEM = Item("1", "ash bay cod", "jam _ ?", ("oak", "pea net", "log"), 1, after="ivy")
OTHER_ITEM = Item("2", "dew " * 20, "kit ?", ("fig", "gum"), 0)
METHODS = ["independent", "pair-embedded", "all-embedded", "pair-concatenated"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("bert"))


def format_input(directory, item, options, **overrides):
    encoder = load_encoder(directory, "tiny", build_design(**overrides))
    (encoded,) = encoder.encode_item(item, [options])
    names = [*VOCABULARY, "<start>", "<delimiter>", "<classify>"]
    return " ".join(names[token] for token in encoded.ids), "".join(map(str, encoded.segments))


@pytest.mark.parametrize(
    ("method", "format", "options", "tokens", "segments"),
    [
        *(
            (method, *rest)
            for method in ("independent", "pair-concatenated")
            for rest in [
                ("option-separate", [1], "[CLS] ash bay cod jam _ ? ivy [SEP] pea net [SEP]", "000000000111"),
                ("in-document", [1], "[CLS] ash bay cod [SEP] jam pea net ? [SEP] ivy [SEP]", "000001111100"),
            ]
        ),
        (
            "pair-embedded",
            "option-separate",
            [2, 0],
            "[CLS] ash bay cod jam _ ? ivy [SEP] log [SEP] oak [SEP]",
            "0000000001122",
        ),
        (
            "pair-embedded",
            "in-document",
            [2, 0],
            "[CLS] ash bay cod [SEP] jam log ? [SEP] jam oak ? [SEP] ivy [SEP]",
            "000001111222200",
        ),
        (
            "all-embedded",
            "option-separate",
            [0, 1, 2],
            "[CLS] ash bay cod jam _ ? ivy [SEP] oak [SEP] pea net [SEP] log [SEP]",
            "0000000001122233",
        ),
        (
            "all-embedded",
            "in-document",
            [0, 1, 2],
            "[CLS] ash bay cod [SEP] jam oak ? [SEP] jam pea net ? [SEP] jam log ? [SEP] ivy [SEP]",
            "00000111122222333300",
        ),
    ],
)
def test_token_and_segment_ids(bert, method, format, options, tokens, segments):
    assert format_input(bert, ITEM, options, method=method, format=format) == (tokens, segments)


def test_gpt_has_start_delimiter_and_classification_tokens(bert):
    assert (
        format_input(bert, ITEM, [0], family="gpt")[0] == "<start> ash bay cod jam _ ? ivy <delimiter> oak <classify>"
    )


def test_only_the_doc_is_truncated_and_equally_for_all_options(bert):
    assert format_input(bert, ITEM, [1], max_tokens=10)[0] == "[CLS] ash bay jam _ ? [SEP] pea net [SEP]"
    assert format_input(bert, ITEM, [0], max_tokens=10)[0] == "[CLS] ash bay jam _ ? [SEP] oak [SEP]"
    assert format_input(bert, ITEM, [1], max_tokens=9, format="in-document")[0] == "[CLS] ash [SEP] jam pea net ? [SEP]"
    with pytest.raises(BadInputError, match="Item 1 needs 8 tokens"):
        format_input(bert, ITEM, [0], max_tokens=7)


def test_sep_token_in_text_is_tokenized_as_plain_text(bert):
    assert format_input(bert, replace(ITEM, doc="ash [SEP] bay"), [0])[0].count("[SEP]") == 2


@pytest.mark.parametrize(
    ("method", "weights"), [("pair-embedded", [0, 0.5, 1]), ("all-embedded", [0, 1 / 3, 2 / 3, 1])]
)
def test_new_segment_embeddings_interpolate_the_pretrained_ones(bert, method, weights):
    first, last = AutoModelForMultipleChoice.from_pretrained(bert).bert.embeddings.token_type_embeddings.weight
    model = loading.create_transformer(bert, "tiny", build_design(method=method))
    actual = model.body.stock.embeddings.token_type_embeddings.weight
    torch.testing.assert_close(actual, torch.stack([first + weight * (last - first) for weight in weights]))
    assert actual.requires_grad


def test_independent_matches_reference_and_initializes_head_from_reranker(tmp_path):
    directory = save_encoder(tmp_path, auto=AutoModelForSequenceClassification, num_labels=1)
    model = loading.create_transformer(directory, "tiny", build_design())
    reference = AutoModelForMultipleChoice.from_pretrained(directory)
    inputs = model.build_example(ITEM).inputs
    expected = torch.cat(
        [reference(torch.tensor([[i.ids]]), token_type_ids=torch.tensor([[i.segments]])).logits for i in inputs]
    )
    assert predict_items(model, [ITEM, OTHER_ITEM], "fp32")["probabilities"][0].to_list() == pytest.approx(
        expected[:, 0].softmax(0).tolist(), abs=1e-6
    )


@pytest.mark.parametrize("kind", BERT_LIKE)
def test_last_layer_computes_one_token_and_matches_reference_gradients(tmp_path, kind):
    directory = save_encoder(tmp_path, kind)
    model = loading.create_transformer(directory, "tiny", build_design()).eval()
    reference = AutoModel.from_pretrained(directory)
    groups, lengths = [model.build_example(item).inputs for item in (ITEM, OTHER_ITEM)], []
    last = model.body.stock.encoder.layer[-1].intermediate
    last.register_forward_hook(lambda _, args, __: lengths.append(args[0].shape[1]))
    outputs = [reference(torch.tensor([i.ids]), token_type_ids=torch.tensor([i.segments])) for g in groups for i in g]
    expected = torch.cat([output.get("pooler_output", output.last_hidden_state[:, 0]) for output in outputs])
    actual = model.body(groups)
    (actual[:, 0].sum() + expected[:, 0].sum()).backward()
    assert lengths == [1]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*([p.grad for p in module.parameters()] for module in (model.body.stock, reference)))


def test_gpt_encodes_the_doc_once_and_matches_reference(tmp_path):
    model = loading.create_transformer(save_encoder(tmp_path, "openai-gpt"), "tiny", build_design("gpt")).eval()
    examples = [model.build_example(item) for item in (ITEM, replace(OTHER_ITEM, options=("fig", "fig", "gum " * 20)))]
    reference = model.body.stock
    expected = [
        reference(torch.tensor([sequence.ids])).last_hidden_state[0, -1]
        for example in examples
        for sequence in example.inputs
    ]
    torch.testing.assert_close(model.body([example.inputs for example in examples]), torch.stack(expected))
    token_counts = []
    reference.tokens_embed.register_forward_hook(lambda _, args, __: token_counts.append(args[0].numel()))
    model(examples[:1])
    assert token_counts == [9 + 2 + 3 + 2]


def test_pairs_train_on_gold_against_each_wrong_and_predict_over_all_ordered_pairs(bert):
    model = loading.create_transformer(bert, "tiny", build_design(method="pair-concatenated")).eval()
    training_groups = {
        group for seed in range(9) for group in model.build_example(ITEM, np.random.default_rng(seed)).option_groups
    }
    assert training_groups == {(1, 0), (0, 1), (1, 2), (2, 1)}
    example = model.build_example(ITEM)
    assert (len(example.option_groups), len(example.inputs)) == (6, 3)  # each option is encoded once
    first_probability = dict(zip(example.option_groups, model([example])[0].softmax(-1)[:, 0].tolist(), strict=True))
    expected = [
        sum(first_probability[a, b] + 1 - first_probability[b, a] for b in range(3) if b != a) / 6 for a in range(3)
    ]
    assert model.predict_probabilities([example])[0] == pytest.approx(expected)


@pytest.mark.parametrize("system", [*METHODS, "distilbert", "openai-gpt", "attentive"])
def test_prediction_is_independent_of_batch_and_default_device(tmp_path, bert, system):
    if system == "attentive":
        model = loading.create_attentive_reader(build_vocabulary([ITEM, OTHER_ITEM], None), build_design("attentive"))
    elif system in METHODS:
        model = loading.create_transformer(bert, "tiny", build_design(method=system))
    else:
        model = loading.create_transformer(
            save_encoder(tmp_path, system), "tiny", build_design("gpt" if "gpt" in system else "bert")
        )
    unbatched = pl.concat(predict_items(model, [item], "fp32") for item in (ITEM, OTHER_ITEM))["probabilities"]
    with torch.device("meta"):
        batched = predict_items(model, [ITEM, OTHER_ITEM], "fp32")["probabilities"]
    assert batched.list.len().to_list() == [3, 2]
    assert batched.explode().to_list() == pytest.approx(unbatched.explode().to_list(), abs=1e-6)


def test_bigru_matches_torch_bidirectional_gru():
    gru, reference, x = BiGru(5), torch.nn.GRU(5, 128, batch_first=True, bidirectional=True), torch.randn(2, 7, 5)
    reference.load_state_dict(
        gru.onward.state_dict() | {f"{k}_reverse": v for k, v in gru.backward.state_dict().items()}
    )
    (states, last), (expected, expected_last) = gru(x, torch.tensor([7, 4])), reference(x[1:, :4])
    torch.testing.assert_close((states[1, :4], last[1]), (expected[0], expected_last.flatten()))


def test_glove_initializes_embeddings_and_malformed_file_is_rejected(tmp_path):
    (glove := tmp_path / "glove.txt").write_text("3 2\nzebra 9 9\r\nash 1 -2.5\nbay at home 3 4\n")
    reader = loading.create_attentive_reader(build_vocabulary([ITEM], str(glove)), build_design("attentive"))
    assert reader.embedding.weight[1 + reader.words.index("ash")].tolist() == [1, -2.5]
    assert reader.embedding.weight[1 + reader.words.index("bay")].abs().max() <= 0.1
    for content, message in (("ash 1 2\nbay 1\n", "line 2"), ("ash 1 nan\n", "line 1"), ("zebra 1 2\n", "none of")):
        glove.write_text(content)
        with pytest.raises(BadInputError, match=message):
            build_vocabulary([ITEM], str(glove))
