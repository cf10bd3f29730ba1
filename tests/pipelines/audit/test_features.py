import random

import pytest
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

from distractor.models.checkpoint import resolve_checkpoint
from distractor.pipelines.audit.features.embeddings import SentenceModel
from distractor.pipelines.audit.features.preprocessing import use_word_cache
from support import tiny


def test_cosines_match_mean_pooled_transformers_hidden_states(tmp_path):
    directory, passages = tiny.save_sentence_model(tmp_path), ["oak elm", "fig " * 9, "ash bay cod", "hay", "ivy jam"]
    model, tokenizer = AutoModel.from_pretrained(directory), AutoTokenizer.from_pretrained(directory)
    vectors = [model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0).detach() for text in ["ash oak", *passages]]
    expected = torch.cosine_similarity(vectors[0][None], torch.stack(vectors[1:])).tolist()
    actual = SentenceModel(resolve_checkpoint(str(directory)), "cpu").compute_cosines(
        ["fig", "ash oak", "hay"], [passages[:1], passages, []]
    )
    assert list(map(len, actual)) == [1, 5, 0]
    assert actual[1] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("prompt", [None, "Elm: "])
def test_large_batch_gets_the_features_of_the_library_from_the_word_cache(tmp_path, prompt):
    model = SentenceTransformer(str(tiny.save_sentence_model(tmp_path)))
    model.max_seq_length, rng = 12, random.Random(0)
    pieces = ["oak", "Elm", "fig", " ", " ", "\n", "\x00", "[SEP]", ",", "\u0301", "\u6771", "\xa0"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(30))) for _ in range(300)]
    expected, preprocess, batch_sizes = model.preprocess(texts, prompt=prompt), model.preprocess, []
    model.preprocess = lambda inputs, **options: batch_sizes.append(len(inputs)) or preprocess(inputs, **options)
    use_word_cache(model)
    actual = model.preprocess(texts, prompt=prompt)
    assert batch_sizes == [1]
    assert actual.pop("modality") == expected.pop("modality")
    torch.testing.assert_close(actual, dict(expected))


def test_model_prompts_are_prepended_to_question_and_passage(tmp_path):
    plain = str(tiny.save_sentence_model(tmp_path / "plain"))
    SentenceTransformer(plain, prompts={"query": "ash ", "passage": "elm "}).save(
        prompted := str(tmp_path / "prompted")
    )
    (expected,) = SentenceModel(resolve_checkpoint(plain), "cpu").compute_cosines(["ash oak"], [["elm fig"]])
    assert SentenceModel(resolve_checkpoint(prompted), "cpu").compute_cosines(["oak"], [["fig"]]) == [
        pytest.approx(expected)
    ]
