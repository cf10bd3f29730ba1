"""Time the full `distractor audit` command against the same questions on the engine alone."""

import time

import workload
from processes import measure_audit


def time_engine(reader, questions):
    """Return the elapsed seconds, including imports and model loading, which any script would also need."""
    start = time.perf_counter()
    from distractor.experiments.driver import QuestionWork
    from distractor.models.locations import resolve_model
    from distractor.pipelines.audit.evaluation import load_evaluator
    from distractor.pipelines.audit.units import list_units
    from distractor.readers.registry import BACKENDS
    from distractor.settings import AuditSettings

    settings = AuditSettings(data="unused", reader="unused").apply_reader_defaults(BACKENDS["fid"])
    evaluator = load_evaluator(BACKENDS["fid"], resolve_model(reader), resolve_model(settings.sentence_model), settings)
    for question in questions:
        evaluator.evaluate_all(
            [QuestionWork(question, list_units(BACKENDS["fid"].defaults["experiments"], has_positive=True))]
        )
    return time.perf_counter() - start


def main():
    options = workload.create_parser(__doc__).parse_args()
    questions = workload.load_questions(options)
    total, in_shards, peak = measure_audit((q.to_record() for q in questions), "--reader", options.reader)
    engine_seconds = time_engine(options.reader, questions)
    print(f"engine alone {engine_seconds:.0f} s, full command {total:.0f} s: {total / engine_seconds - 1:+.1%}")
    # Unlike the line above, this ratio is unaffected if the machine's speed drifts between the two runs.
    print(f"outside its shards, loading included: {total - in_shards:.0f} s: {total / in_shards - 1:+.1%}")
    print(f"its processes together peaked at {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
