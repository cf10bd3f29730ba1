"""The conventional FiD training loss on unmodified transformers, with every passage padded to one length."""

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutput


def compute_padded_loss(model, examples, length):
    """Return the mean loss over target tokens."""
    max_passages = max(len(example.passages) for example in examples)
    ids = torch.zeros(len(examples), max_passages, length, dtype=torch.long)
    mask = torch.zeros_like(ids)
    for row, example in enumerate(examples):
        for column, tokens in enumerate(example.passages):
            ids[row, column, : len(tokens)] = torch.tensor(tokens)
            mask[row, column, : len(tokens)] = 1
    ids, mask = ids.to(model.device), mask.to(model.device)
    states = model.encoder(input_ids=ids.flatten(0, 1), attention_mask=mask.flatten(0, 1)).last_hidden_state
    labels = pad_sequence([torch.tensor(example.target) for example in examples], batch_first=True, padding_value=-100)
    return model(
        encoder_outputs=BaseModelOutput(last_hidden_state=states.view(len(examples), max_passages * length, -1)),
        attention_mask=mask.flatten(1),
        labels=labels.to(model.device),
        use_cache=False,
    ).loss
