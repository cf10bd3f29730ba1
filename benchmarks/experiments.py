"""Time the default audit of paper-shaped questions against a scores-only one, in one process."""

import time
from collections import Counter

import workload

from distractor.experiments.driver import QuestionWork
from distractor.models.locations import resolve_model
from distractor.pipelines.audit.evaluation import load_evaluator
from distractor.pipelines.audit.units import list_units
from distractor.readers.registry import BACKENDS
from distractor.settings import AuditSettings

AUDITS = {"scores": ["scores"], "default": BACKENDS["fid"].defaults["experiments"]}


def main():
    options, backend = workload.create_parser(__doc__).parse_args(), BACKENDS["fid"]
    settings = AuditSettings(data="unused", reader="unused").apply_reader_defaults(backend)
    evaluator = load_evaluator(backend, resolve_model(options.reader), resolve_model(settings.sentence_model), settings)
    seconds = Counter()
    for question in workload.load_questions(options):
        for name, experiments in AUDITS.items():
            start = time.perf_counter()
            evaluator.evaluate_all([QuestionWork(question, list_units(experiments, has_positive=True))])
            seconds[name] += time.perf_counter() - start
    for name, elapsed in seconds.items():
        print(f"{name:<8}{elapsed / options.questions:6.1f} s/question  {elapsed / seconds['scores']:.2f}x")
    print(f"peak memory {workload.get_peak_memory()}")


if __name__ == "__main__":
    main()
