"""A T5 with random weights, and a tokenizer with one token for each word of the generated questions."""

import torch
import workload
from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

from distractor.readers.fid.tokens import FidTokenizer
from distractor.readers.protocol import FidPrompt

T5_BASE = {"d_model": 768, "d_ff": 3072, "num_heads": 12, "num_layers": 12}
ANSWER_TOKENS = 6  # random weights never end an answer


def build_model(shape, device):
    torch.manual_seed(0)
    with torch.device(device):
        return T5ForConditionalGeneration(T5Config(**shape, decoder_start_token_id=0)).eval()


def build_tokenizer(config):
    words = [*workload.WORDS.split(), "which", "question:", "title:", "context:"]
    pieces = ["<pad>", "</s>", "<unk>", *(f"▁{word}" for word in words)]
    pieces += [f"▁#{index}" for index in range(len(pieces), config.vocab_size)]
    return FidTokenizer(T5Tokenizer(vocab=[(p, -1.0) for p in pieces], extra_ids=0), FidPrompt(), config.eos_token_id)
