"""Time `distractor audit` at 1 and 10 times the paper's number of questions, with a reader of negligible cost."""

import argparse
import tempfile
from pathlib import Path

from processes import measure_audit
from transformers import AutoTokenizer, T5Config, T5ForConditionalGeneration
from workload import PAPER_QUESTIONS


def save_tiny_reader(directory):
    config = T5Config(d_model=8, d_ff=8, d_kv=8, num_heads=1, num_layers=1, decoder_start_token_id=0)
    T5ForConditionalGeneration(config).save_pretrained(directory)
    AutoTokenizer.from_pretrained("google/flan-t5-small").save_pretrained(directory)


def build_record(number):
    passages = [f"Pier {number} stands in Oslo.", f"Pier {number + 1} stands in Bergen.", "Piers are long."]
    return {"question": f"Where is pier {number}?", "answers": ["Oslo"], "ctxs": [{"text": text} for text in passages]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, nargs="+", default=[PAPER_QUESTIONS, 10 * PAPER_QUESTIONS])
    for count in parser.parse_args().questions:
        with tempfile.TemporaryDirectory() as scratch:
            reader, settings = Path(scratch, "reader"), Path(scratch, "audit.toml")
            save_tiny_reader(reader)
            settings.write_text('experiments = ["scores"]\nanswer_tokens = 1\nsentence_model = ""\n')
            records = map(build_record, range(count))
            seconds, in_shards, peak = measure_audit(records, "--reader", reader, "--config", settings)
        print(f"{count:>7,} questions: {seconds:.0f} s, {in_shards:.0f} s of it in shards; {peak / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
