"""Naive FiD in unmodified transformers. Intentionally slow: it shares no arithmetic with the fast engine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, EncoderDecoderCache, GenerationConfig
from transformers.modeling_outputs import BaseModelOutput

from distractor.models.types import Tokens
from distractor.models.weights import copy_weights_to_device
from distractor.readers.fid.reader import Decoded, DecodeTask, QuestionInputs

ENCODER_BATCH_SIZE = 16


class ReferenceEngine:
    batch_token_budget = 0
    is_asynchronous = False

    def __init__(self, model: Any, device: torch.device, dtype: torch.dtype) -> None:
        copy_weights_to_device(model, device, dtype)
        # The checkpoint's generation config may enable beam search or penalties.
        model.generation_config = GenerationConfig(
            decoder_start_token_id=model.config.decoder_start_token_id,
            eos_token_id=model.config.eos_token_id,
            pad_token_id=model.config.pad_token_id,
        )
        self.model = model.eval()

    def encode_questions(self, questions: Sequence[QuestionInputs]) -> "ReferenceBatch":
        return ReferenceBatch(self.model, questions)


@torch.inference_mode()
def encode_with_transformers(model: Any, inputs: Sequence[Tokens]) -> list[Tensor]:
    """Return states [length, d_model] for each input, encoded in batches padded to the longest."""
    states = []
    for start in range(0, len(inputs), ENCODER_BATCH_SIZE):
        batch = [torch.tensor(tokens, device=model.device) for tokens in inputs[start : start + ENCODER_BATCH_SIZE]]
        mask = pad_sequence([torch.ones_like(ids) for ids in batch], batch_first=True)
        hidden = model.encoder(input_ids=pad_sequence(batch, batch_first=True), attention_mask=mask).last_hidden_state
        states += [row[: len(ids)] for row, ids in zip(hidden, batch, strict=True)]
    return states


@dataclass(frozen=True)
class ReferenceBatch:
    model: Any
    questions: Sequence[QuestionInputs]

    def decode_tasks(self, tasks: Sequence[DecodeTask], max_tokens: int) -> list[Decoded | None]:
        return [self._decode_task(task, max_tokens) for task in tasks]

    @torch.inference_mode()
    def _decode_task(self, task: DecodeTask, max_tokens: int) -> Decoded | None:
        inputs, logliks, answers = self.questions[task.question].inputs, [], []
        for context in task.contexts:
            states: Any = torch.cat(encode_with_transformers(self.model, [inputs[index] for index in context]))[None]
            fused = BaseModelOutput(last_hidden_state=states)
            by_target = [self._score_target(fused, target) for target in task.targets]
            answer = self._generate_answer(fused, max_tokens) if task.needs_answer else ()
            if answer is None or not all(map(math.isfinite, by_target)):
                return None
            logliks.append(max(by_target, default=-math.inf))
            answers.append(answer)
        return Decoded(logliks, answers)

    def _score_target(self, fused: BaseModelOutput, target: Tokens) -> float:
        labels = torch.tensor([target], device=self.model.device)
        logits = self.model(encoder_outputs=fused, labels=labels, use_cache=False).logits
        return float(logits.double().log_softmax(-1).gather(-1, labels[..., None]).sum())

    def _generate_answer(self, fused: BaseModelOutput, max_tokens: int) -> Tokens | None:
        # The default cache has as many layers as the encoder.
        is_decoder_deeper = self.model.config.num_decoder_layers > self.model.config.num_layers
        with torch.device(self.model.device):
            output = self.model.generate(
                encoder_outputs=fused,
                max_new_tokens=max_tokens,
                return_dict_in_generate=True,
                output_logits=True,
                **({"cache": EncoderDecoderCache(DynamicCache(), DynamicCache())} if is_decoder_deeper else {}),
            )
        if not all(logits.isfinite().all() for logits in output.logits):
            return None
        return tuple(token for token in output.sequences[0, 1:].tolist() if token != self.model.config.eos_token_id)
