"""Time the commands that read a run directory, at 1 and 10 times the paper's size. A real run's rows are repeated."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from processes import COMMAND, measure_command
from workload import PAPER_QUESTIONS


def replicate_run(source, out, question_count):
    """Repeat the rows of `source` with new ids and keys, adding noise to floats so that they do not tie."""
    ids, rng = pl.read_parquet(source / "questions.parquet")["question_id"], np.random.default_rng(0)
    for path in [*source.glob("*.parquet"), *source.glob("evaluations/*/*.parquet")]:
        rows, target = pl.read_parquet(path, hive_partitioning=False), out / path.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        noisy = [name for name in ("loglik", "relative_score", "one_copy_score", "cosine") if name in rows.columns]
        renamed = [name for name in ("question_id", "question_key", "question") if name in rows.columns]
        with pq.ParquetWriter(target, rows.to_arrow().schema, compression="zstd") as writer:
            for start in range(0, question_count, len(ids)):
                part = rows.filter(pl.col("question_id").is_in(ids[: question_count - start].implode()))
                noise = (pl.col(name) + rng.normal(0, 0.01, part.height) for name in noisy)
                writer.write_table(part.with_columns(pl.col(renamed) + f"/{start}", *noise).to_arrow())
    manifest = json.loads((source / "run.json").read_text())
    finished = dict.fromkeys(manifest["coverage"]["finished"], question_count)
    manifest["coverage"] = dict.fromkeys(("read", "usable", "requested"), question_count) | {"finished": finished}
    (out / "run.json").write_text(json.dumps(manifest))


def build_commands(run, scratch):
    other = shutil.copytree(run, scratch / "other")
    script = "import sys; from distractor.api import open_run; open_run(sys.argv[1]).scores()"
    return {
        "status": (COMMAND, "status", run),
        "report": (COMMAND, "report", run),
        "compare": (COMMAND, "compare", run, other, "--out", scratch / "compared"),
        "review": (COMMAND, "review", run),
        "export": (COMMAND, "export", run, "--format", "dpr", "--to", scratch / "hard.json"),
        "open_run": (sys.executable, "-c", script, run),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a complete default audit of paper-shaped questions")
    parser.add_argument("--questions", type=int, nargs="+", default=[PAPER_QUESTIONS, 10 * PAPER_QUESTIONS])
    parser.add_argument("--only", nargs="+", help="the commands to time (default: all)")
    options = parser.parse_args()
    for question_count in options.questions:
        with tempfile.TemporaryDirectory() as scratch:
            replicate_run(options.run, run := Path(scratch, "run"), question_count)
            for name, command in build_commands(run, Path(scratch)).items():
                if not options.only or name in options.only:
                    seconds, peak, _ = measure_command(*command)
                    print(f"{question_count:>7,} questions, {name}: {seconds:.1f} s, {peak / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
