"""Synthetic questions, as records of a data file."""

import json
import random

from distractor.data.questions import parse_question

WORDS = ["ash", "bay", "cod", "dew", "elm", "fig", "gum", "hay", "ivy", "jam", "kit", "log", "mud", "net", "oak", "pea"]


def build_record(number, positives=2, negatives=4):
    rng = random.Random(number)
    answer, *others = rng.sample(WORDS, len(WORDS))

    def sample_text():
        return " ".join(rng.choices(others, k=rng.randint(2, 14)))

    texts = [f"{sample_text()} {answer}" for _ in range(positives)] + [sample_text() for _ in range(negatives)]
    rng.shuffle(texts)
    passages = [{"id": f"p{number}-{i}", "title": rng.choice(others), "text": t} for i, t in enumerate(texts)]
    return {"id": f"q{number}", "question": f"{sample_text()} {number}", "answers": [answer], "ctxs": passages}


def build_question(number, **sizes):
    return parse_question(build_record(number, **sizes))


def write_lines(path, records):
    path.write_text("".join(json.dumps(item) + "\n" for item in records))
    return path
