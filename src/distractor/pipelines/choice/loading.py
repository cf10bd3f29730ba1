"""Create, save and load multiple-choice models."""

import json
from pathlib import Path
from typing import Any

import polars as pl
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel

from distractor.errors import BadInputError
from distractor.models.checkpoint import read_config
from distractor.models.weights import load_encoder_model
from distractor.pipelines.choice.attentive import AttentiveReader
from distractor.pipelines.choice.backbones import Bert, Gpt, use_fast_dropout
from distractor.pipelines.choice.design import CONFIG_KEY, Design, read_design
from distractor.pipelines.choice.encoding import GPT_SPECIAL_TOKEN_COUNT, load_encoder
from distractor.pipelines.choice.methods import MultipleChoiceModel, TransformerChoiceModel
from distractor.pipelines.choice.vocabulary import DEFAULT_EMBEDDING_SIZE

_VOCABULARY_FILE = "vocab.txt"


def create_attentive_reader(vocabulary: pl.DataFrame, design: Design) -> MultipleChoiceModel:
    pretrained = vocabulary.with_row_index(offset=1).drop_nulls("vector")
    embedding_size = len(pretrained["vector"][0]) if pretrained.height else DEFAULT_EMBEDDING_SIZE
    vectors = torch.empty(vocabulary.height + 1, embedding_size).uniform_(-0.1, 0.1)
    if pretrained.height:
        vectors[pretrained["index"].to_list()] = torch.tensor(pretrained["vector"].to_list())
    return AttentiveReader(vocabulary["word"].to_list(), vectors, design)


def create_transformer(directory: Path, name: str, design: Design) -> MultipleChoiceModel:
    backbone, score_weight = load_encoder_model(directory, name, _load_config(directory, design))
    model = _wrap_backbone(backbone, directory, name, design)
    if score_weight is not None:
        model.initialize_head(score_weight)
    return model


def save_metadata(model: MultipleChoiceModel, directory: Path) -> None:
    """Write the config and the tokenizer or vocabulary. The trainer writes the weights."""
    config: dict[str, Any] = {}
    if isinstance(model, TransformerChoiceModel):
        model.encoder.tokenizer.save_pretrained(directory)
        config = model.get_submodule("body.stock").config.to_dict()  # type: ignore[operator,union-attr]
    elif isinstance(model, AttentiveReader):
        (directory / _VOCABULARY_FILE).write_text("\n".join(model.words), "utf-8")
    (directory / "config.json").write_text(json.dumps(config | {CONFIG_KEY: model.design.model_dump()}, indent=2))


def load_choice_model(directory: Path, name: str) -> MultipleChoiceModel:
    design = read_design(read_config(directory, name), name)
    try:
        weights = load_file(directory / "model.safetensors")
        if design.family == "attentive":
            words = (directory / _VOCABULARY_FILE).read_text("utf-8").split("\n")
            model: MultipleChoiceModel = AttentiveReader(words, torch.empty_like(weights["embedding.weight"]), design)
        else:
            backbone = AutoModel.from_config(_load_config(directory, design), dtype=torch.float32)
            model = _wrap_backbone(backbone, directory, name, design)
        model.load_state_dict(weights)
    except (KeyError, OSError, RuntimeError, SafetensorError) as error:
        raise BadInputError(f"The weights of {name} cannot be read: {error}") from error
    return model.eval()


def _load_config(directory: Path, design: Design) -> Any:
    config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
    for name, value in config.to_dict().items():
        if ("dropout" in name or name.endswith("pdrop")) and type(value) in (int, float):
            setattr(config, name, design.dropout)
    return config


def _wrap_backbone(backbone: Any, directory: Path, name: str, design: Design) -> TransformerChoiceModel:
    encoder = load_encoder(directory, name, design)
    use_fast_dropout(backbone)
    if design.family == "gpt":
        backbone.resize_token_embeddings(len(encoder.tokenizer) + GPT_SPECIAL_TOKEN_COUNT, mean_resizing=False)
    body = Gpt(backbone) if design.family == "gpt" else Bert(backbone, design.options_per_input + 1)
    return TransformerChoiceModel(body, backbone.config.hidden_size, encoder, design)
