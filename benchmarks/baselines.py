"""Baselines that use only unmodified transformers. Both encode in batches, padded to the longest input."""

from itertools import chain

import numpy as np
import torch
from transformers.modeling_outputs import BaseModelOutput

from distractor.readers.fid.reader import DecodeTask, QuestionInputs
from distractor.readers.fid.reference import ENCODER_BATCH_SIZE, ReferenceBatch


def score_literal(model, inputs, contexts, targets):
    """The paper's method: every context is encoded in full, each copy of the negative included."""
    return (
        ReferenceBatch(model, [QuestionInputs(inputs)])
        .decode_tasks([DecodeTask(0, contexts, targets, False)], 0)[0]
        .logliks
    )


@torch.inference_mode()
def score_packed(model, inputs, contexts, targets, batch_size=ENCODER_BATCH_SIZE):
    """Our fastest transformers-only method: encode passages once, and decode all contexts in one call.

    All targets are packed into one sequence. A 4-D mask isolates them, and another adds ln(copies) to cross-attention.
    """
    device, lowest = model.device, torch.finfo(model.dtype).min
    indices = sorted({index for context in contexts for index in context})
    states = []
    for start in range(0, len(indices), batch_size):
        batch = [inputs[index] for index in indices[start : start + batch_size]]
        is_token = np.arange(max(map(len, batch))) < np.array([[len(tokens)] for tokens in batch])
        ids = np.zeros(is_token.shape, np.int64)
        ids[is_token] = np.fromiter(chain.from_iterable(batch), np.int64)
        ids, mask = (torch.from_numpy(array).to(device) for array in (ids, is_token))
        states.append(model.encoder(input_ids=ids, attention_mask=mask).last_hidden_state[mask])
    counts = np.array([np.bincount(context, minlength=len(inputs))[indices] for context in contexts])
    log_counts = torch.from_numpy(counts).to(device).log().clamp_min(lowest).to(model.dtype)
    lengths = torch.tensor([len(target) for target in targets] * len(contexts), device=device)
    segment_ids = torch.repeat_interleave(lengths)
    cross_mask = log_counts[segment_ids // len(targets)].repeat_interleave(
        torch.tensor([len(inputs[index]) for index in indices], device=device), dim=1
    )
    self_mask = torch.where((segment_ids[:, None] == segment_ids).tril(), 0.0, lowest)
    start = model.config.decoder_start_token_id
    decoder_ids = torch.tensor([token for target in targets for token in (start, *target[:-1])] * len(contexts))
    labels = torch.tensor([token for target in targets for token in target] * len(contexts), device=device)
    logits = model(
        encoder_outputs=BaseModelOutput(last_hidden_state=torch.cat(states)[None]),
        attention_mask=cross_mask[None, None].to(model.dtype),
        decoder_input_ids=decoder_ids[None].to(device),
        decoder_attention_mask=self_mask[None, None].to(model.dtype),
        use_cache=False,
    ).logits[0]
    token_logliks = logits.float().log_softmax(-1).gather(1, labels[:, None])[:, 0]
    totals = torch.zeros(len(lengths), device=device).index_add_(0, segment_ids, token_logliks)
    return totals.view(len(contexts), -1).amax(1).tolist()
