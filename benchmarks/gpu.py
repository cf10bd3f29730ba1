"""Check and time every model on a GPU. Needs only torch, Triton, transformers and PYTHONPATH=src; downloads nothing.

Each part checks parity first, then times our code beside its stock baseline and the FLOP floor.
"""

import argparse

import gpu_causal
import gpu_fid
import gpu_training
import torch
import workload

PARTS = ("fid", "causal", "training")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--questions", type=int, default=workload.PAPER_QUESTIONS // 10, help="for FiD's timings")
    parser.add_argument("--precisions", nargs="+", choices=gpu_fid.DTYPES, default=list(gpu_fid.DTYPES), help="of FiD")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU. benchmarks/engine.py times a CPU, and host.py counts a GPU's plan.")
    device = torch.device("cuda")
    print(f"{workload.describe_hardware(device)}, torch {torch.__version__}")
    questions = list(map(workload.generate_question, range(options.questions)))
    if "fid" in options.parts:
        gpu_fid.run_benchmark(device, questions, options.precisions)
    if "causal" in options.parts:
        gpu_causal.run_benchmark(device)
    if "training" in options.parts:
        gpu_training.run_benchmark(device, questions)


if __name__ == "__main__":
    main()
