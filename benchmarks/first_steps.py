"""Time a new user's first commands, each in a new process, against only loading the reader."""

import sys
import tempfile

from processes import COMMAND, measure_command

from distractor.demo.sample import DATA

READER = "google/flan-t5-small"
SCORE_SCRIPT = f"""
from distractor.api import score_question
score_question("Where is the pier?", "Oslo", ["The pier is in Oslo.", "The fort is in Bergen."], {READER!r})
"""
BASELINE_SCRIPT = f"from transformers import AutoModelForSeq2SeqLM; AutoModelForSeq2SeqLM.from_pretrained({READER!r})"


def main():
    with tempfile.TemporaryDirectory() as scratch:
        out = f"{scratch}/demo"
        steps = {
            "--help": (COMMAND, "--help"),
            "inspect": (COMMAND, "inspect", DATA),
            "audit --dry-run": (COMMAND, "audit", DATA, "--reader", READER, "--out", out, "--dry-run"),
            "demo": (COMMAND, "demo", "--out", out),
            "demo again": (COMMAND, "demo", "--out", out),
            "status": (COMMAND, "status", out),
            "choice demo": (COMMAND, "choice", "demo", "--out", f"{scratch}/choice"),
            "score_question": (sys.executable, "-c", SCORE_SCRIPT),
            "loading the reader with transformers alone": (sys.executable, "-c", BASELINE_SCRIPT),
        }
        for name, command in steps.items():
            seconds, peak, _ = measure_command(*command)
            print(f"{name}: {seconds:.1f} s, {peak / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
