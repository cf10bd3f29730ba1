"""Paper-shaped questions for the benchmarks: read from a file, or generated from a seed."""

import argparse
import multiprocessing
import platform
import random
import resource
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

from distractor.data.records import Passage, Question

PAPER_QUESTIONS = 2898
WORDS = (
    "river council island treaty harbour season league empire museum railway province election century valley "
    "the of in and was by from with after first northern early largest founded built opened named known 1874 1952"
)


def create_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="a file of questions with about 100 passages (default: synthetic)")
    parser.add_argument("--questions", type=int, default=3)
    parser.add_argument("--skip", type=int, default=0, help="questions to skip at the start of the file")
    parser.add_argument("--reader", default="google/flan-t5-base")
    return parser


def load_questions(options):
    if options.data:
        from distractor.data.questions import DataFile

        return list(islice(DataFile(options.data).read_questions(), options.skip, options.skip + options.questions))
    return [generate_question(seed) for seed in range(options.questions)]


def generate_question(seed):
    """Return a question with 10 positives and 90 negatives of about 180 tokens each."""
    rng = random.Random(seed)

    def sample_words(count):
        return " ".join(rng.choices(WORDS.split(), k=count))

    answer = sample_words(3)
    passages = [
        Passage(str(i), sample_words(3), sample_words(rng.randint(120, 190)) + (f" {answer}" if i < 10 else ""), i < 10)
        for i in range(100)
    ]
    rng.shuffle(passages)
    return Question(str(seed), f"which {sample_words(8)}", (answer,), tuple(passages))


def get_peak_memory():
    """Return this process's peak RSS so far, on Linux. Call it after our code has run and before a baseline."""
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB"


def measure_peak_memory(function, *arguments):
    """Return the peak RSS of `function` in a new process, so that it warms no cache. Call it before loading a model."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(function, *arguments).result()
        return process.submit(get_peak_memory).result()


def describe_hardware(device):
    import torch

    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
