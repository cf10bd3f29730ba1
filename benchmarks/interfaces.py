"""Time each flow as a command, a Python call and a deployment, on a small input and one ten times as large."""

import argparse
import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from deployed import serve_deployments
from processes import COMMAND, measure_command

READER, ENCODER = "google/flan-t5-small", "cross-encoder/ms-marco-MiniLM-L6-v2"


@dataclass(frozen=True)
class Case:
    command: list
    call: str  # Python, with `calls`, `models` and the flow's parameters in scope
    parameters: dict


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {format_toml(item)}" for name, item in value.items()) + "}"
    return json.dumps(value)


def build_case(command, function, model, settings):
    file = Path(f"{settings['out']}.toml")
    file.write_text("".join(f"{name} = {format_toml(value)}\n" for name, value in settings.items()))
    return Case([*command.split(), file], f"calls.{function}(models.{model}(**settings))", {"settings": settings})


def build_cases(options, size, directory):
    """Yield (deployment name, case). Later cases read the output of earlier ones."""

    def locate(name):
        return str(directory / name)

    questions = {"data": str(options.questions.resolve()), "limit": 2 * size}
    recipe = {"data": str(options.train.resolve()), "model": READER, "limit": 40 * size, "dev_limit": 2 * size}
    recipe |= {"passages": 4, "steps": 2 * size, "batch_size": 2}
    cohort = questions | {"min_positives": 1, "min_negatives": 8, "experiments": ["scores"]}
    items = {"data": str(options.items.resolve()), "part": options.part}
    system = items | {"model": ENCODER, "limit": 4 * size, "epochs": 1, "batch_size": [4], "out": locate("system")}
    answers = items | {"model": locate("system"), "limit": 16 * size, "out": locate("answers")}

    audit = questions | {"reader": READER, "out": locate("audit")}
    yield "audit", build_case("audit --config", "audit", "AuditSettings", audit)
    yield "report", Case(["report", locate("audit")], "calls.report(out)", {"out": locate("audit")})
    runs, out = [locate("audit"), str(shutil.copytree(locate("audit"), locate("copy")))], locate("compared")
    yield "compare", Case(["compare", *runs, "--out", out], "calls.compare(runs, out)", {"runs": runs, "out": out})
    yield "train", build_case("train --config", "train", "TrainSettings", recipe | {"out": locate("trained")})
    study = {"train": recipe, "audit": cohort, "out": locate("paper")}
    yield "paper", build_case("paper", "paper", "PaperSettings", study)
    yield "choice-train", build_case("choice train --config", "choice_study", "ChoiceTrainSettings", system)
    yield "choice-predict", build_case("choice predict --config", "choice_predict", "PredictSettings", answers)


def measure_cli(name, case):
    return measure_command(COMMAND, *case.command)[:2]


def measure_call(name, case):
    preamble = "import json, sys; from distractor import settings as models; from distractor.flows import calls; "
    preamble += "globals().update(json.loads(sys.argv[1])); "
    return measure_command(sys.executable, "-c", preamble + case.call, json.dumps(case.parameters))[:2]


def time_interface(interface, run, options):
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as directory:
            for name, case in build_cases(options, size, Path(directory)):
                seconds, peak = run(name, case)
                print(f"{interface:<11}{name:<15}x{size:<4}{seconds:>6.1f} s{peak / 1e9:>6.1f} GB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path, help="questions to audit, with about 20 passages each")
    parser.add_argument("train", type=Path, help="other questions, to train on")
    parser.add_argument("items", type=Path, help="multiple-choice items")
    parser.add_argument("--part", default="", help="the subdirectory of the items to read")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--interfaces", nargs="+", default=["command", "call", "deployment"])
    options = parser.parse_args()
    for interface in options.interfaces:
        if interface == "deployment":
            with serve_deployments() as run:
                time_interface(interface, lambda name, case: run(name, case.parameters), options)
        else:
            time_interface(interface, {"command": measure_cli, "call": measure_call}[interface], options)


if __name__ == "__main__":
    main()
