"""The fast FiD engine: encode each passage once, then decode the contexts of many questions against the shared states.

On a GPU the encoder has a stream of lower priority than the decoder's. The next batch is then encoded whenever the
decoder of this batch waits for the host.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any

import numpy as np
import torch

from distractor.models.memory import measure_free_bytes
from distractor.models.oom import retry_on_oom
from distractor.models.types import Tokens
from distractor.readers.fid.budget import CPU_BUDGET, Budget, fit_gpu_budget
from distractor.readers.fid.decoder import Decoder, DecoderOutput, ScoredContexts
from distractor.readers.fid.encoder import Encoder
from distractor.readers.fid.layout import ContextTable, PassageLayout, compute_offsets, count_copies
from distractor.readers.fid.operators import Operators, PassageMemory
from distractor.readers.fid.reader import Decoded, DecodeTask, QuestionInputs
from distractor.readers.fid.targets import build_target_trees


class FastEngine:
    @torch.inference_mode()
    def __init__(self, model: Any, operators: Operators) -> None:
        device, final_gain = operators.device, model.encoder.final_layer_norm.weight
        weights = {stack.embed_tokens.weight for stack in (model.encoder, model.decoder)}
        embeddings = {weight: weight.detach().to(device, torch.float32, copy=True) for weight in weights}
        self.encoder = Encoder(model.encoder, embeddings[model.encoder.embed_tokens.weight], operators)
        self.decoder = Decoder(model, embeddings[model.decoder.embed_tokens.weight], operators)
        modules = [block.layer[1].EncDecAttention for block in model.decoder.block]
        self.create_memory = operators.build_passage_memory(
            torch.cat([module.k.weight, module.v.weight]) * final_gain for module in modules
        )
        self.budget, self.is_asynchronous = CPU_BUDGET, device.type == "cuda"
        self.encoder_stream = self.decoder_stream = None
        if self.is_asynchronous:
            torch.cuda.synchronize()  # the weights were written on the default stream
            self.budget = fit_gpu_budget(model.config, operators.dtype.itemsize, measure_free_bytes(device))
            self.encoder_stream, self.decoder_stream = torch.cuda.Stream(priority=0), torch.cuda.Stream(priority=-1)

    @property
    def batch_token_budget(self) -> float:
        return self.budget.batch_tokens

    def encode_questions(self, questions: Sequence[QuestionInputs]) -> "FastBatch":
        return FastBatch(self, questions)


class FastBatch:
    def __init__(self, engine: FastEngine, questions: Sequence[QuestionInputs]) -> None:
        self._engine = engine
        self._columns, passages, passage_counts = [], list[Tokens](), []
        for inputs, first_indices in questions:
            # Equal inputs are copies of one passage.
            distinct = dict.fromkeys([*(inputs[index] for index in first_indices), *inputs])
            column_by_tokens = {tokens: column for column, tokens in enumerate(distinct)}
            self._columns.append(np.array([column_by_tokens[tokens] for tokens in inputs]))
            passages += distinct
            passage_counts.append(len(distinct))
        offsets = compute_offsets(list(map(len, passages)))
        token_ids = np.fromiter(chain.from_iterable(passages), np.int64, offsets[-1])
        self._layout = PassageLayout(offsets, compute_offsets(passage_counts))
        self._memory: PassageMemory | None = None
        with _use_stream(engine.encoder_stream):
            self._states = retry_on_oom(
                engine.budget, lambda limits: engine.encoder(token_ids, offsets, limits.encoder_rows)
            )
        self._encoded_event = engine.encoder_stream and engine.encoder_stream.record_event()

    def decode_tasks(self, tasks: Sequence[DecodeTask], max_tokens: int) -> list[Decoded | None]:
        """Contexts that differ only in order are decoded once."""
        matrices, inverses = zip(*(count_copies(t.contexts, self._columns[t.question]) for t in tasks), strict=True)
        table = ContextTable.from_matrices([task.question for task in tasks], matrices)
        offsets = compute_offsets(list(map(len, matrices)))
        scored: list[ScoredContexts] = [
            (tree, np.arange(start, end))
            for task, start, end in zip(tasks, offsets, offsets[1:], strict=False)
            for tree in build_target_trees(task.targets)
        ]
        needs_answer = np.repeat([task.needs_answer for task in tasks], np.diff(offsets))

        def run_decoder(budget: Budget) -> DecoderOutput:
            # After an out-of-memory error, the memory is rebuilt with a smaller cache.
            memory, self._memory = self._memory, None
            memory = memory or self._engine.create_memory(self._states, self._layout, budget.cache_tokens)
            output = self._engine.decoder.decode(memory.load_contexts(table), scored, needs_answer, max_tokens, budget)
            self._memory = memory
            return output

        with _use_stream(self._engine.decoder_stream):
            if self._encoded_event:
                self._encoded_event.wait()
            output = retry_on_oom(self._engine.budget, run_decoder)
        return [
            Decoded(output.logliks[contexts].tolist(), output.answers[contexts].tolist())
            if output.is_finite[contexts].all()
            else None
            for contexts in (start + inverse for start, inverse in zip(offsets, inverses, strict=False))
        ]


def _use_stream(stream: torch.cuda.Stream | None) -> AbstractContextManager[object]:
    return torch.cuda.stream(stream) if stream else nullcontext()  # torch.cuda.stream(None) would initialize CUDA
