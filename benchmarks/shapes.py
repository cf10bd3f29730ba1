"""Time questions of unusual shapes, each in a separate process: all relative scores, their floor, and an audit."""

import json
import sys
import time
from dataclasses import dataclass, replace
from itertools import cycle, islice
from types import SimpleNamespace

import workload
from processes import measure_command


@dataclass(frozen=True)
class Shape:
    passages: int = 100
    words: int = 100
    answers: int = 1
    answer_words: int = 2
    reader: str | None = None
    experiments: tuple[str, ...] | None = None


SHAPES = {
    "usual": Shape(),
    "1 passage": Shape(passages=1),
    "10 passages": Shape(passages=10),
    "1,000 passages": Shape(passages=1000),
    "15 words": Shape(words=15),
    "400 words": Shape(words=400),
    "30 answers": Shape(answers=30),
    "40-word answer": Shape(answer_words=40),
    "t5-base": Shape(reader="google-t5/t5-base"),
    "leave-one-out of 300": Shape(passages=300, words=30, experiments=("leave-one-out",)),
}


def reshape_question(questions, shape):
    """Return the first question with up to ten positives, extended with passages and words from the others."""
    question, extra = questions[0], [passage for other in questions[1:] for passage in other.passages]
    words = cycle(word for passage in extra for word in passage.text.split())
    positives = [question.get_passage(rank) for rank in question.positives][: max(1, min(10, shape.passages // 10))]
    negatives = [replace(p, is_positive=False) for p in [*map(question.get_passage, question.negatives), *extra]]
    passages = [
        replace(passage, text=" ".join([*passage.text.split(), *islice(words, shape.words)][: shape.words]))
        for passage in islice([*positives, *negatives], shape.passages)
    ]
    answers = [" ".join(islice(words, shape.answer_words)) for _ in range(shape.answers)]
    if shape.answer_words == Shape.answer_words:
        answers[0] = question.answers[0]
    return replace(question, answers=tuple(answers), passages=tuple(passages))


def time_shape(shape, options):
    import engine
    import floor
    import torch
    import transformers

    from distractor.experiments.driver import QuestionWork
    from distractor.models.devices import select_device
    from distractor.models.locations import resolve_model
    from distractor.pipelines.audit.evaluation import load_evaluator
    from distractor.pipelines.audit.units import list_units
    from distractor.readers.registry import BACKENDS
    from distractor.settings import AuditSettings

    transformers.logging.set_verbosity_error()
    settings = AuditSettings(data="unused", reader="unused", passage_tokens=max(250, 2 * shape.words))
    settings = settings.apply_reader_defaults(BACKENDS["fid"])
    checkpoint = resolve_model(shape.reader or options.reader)
    evaluator = load_evaluator(BACKENDS["fid"], checkpoint, resolve_model(settings.sentence_model), settings)
    question, tokenizer = reshape_question(workload.load_questions(options), shape), evaluator.reader.tokenizer
    engine.compute_logliks(evaluator.reader, question, [(1,)])

    contexts = engine.build_score_contexts(question)
    config = transformers.AutoConfig.from_pretrained(checkpoint.fetch_directory())
    flops = sum(
        floor.count_flops(config, tokenizer.encode_inputs(question), contexts, tokenizer.encode_targets(question))
    )
    rate = floor.measure_flop_rate(select_device("auto"), torch.float32)
    scores, _ = engine.time_call(engine.compute_logliks, evaluator.reader, question, contexts)
    units = list_units(shape.experiments or BACKENDS["fid"].defaults["experiments"], has_positive=True)
    start = time.perf_counter()
    evaluator.evaluate_all([QuestionWork(question, units)])
    return {"flops": flops, "rate": rate, "scores": scores, "audit": time.perf_counter() - start}


def main():
    parser = workload.create_parser(__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--inside", choices=SHAPES, help="time this shape in the current process, and print JSON")
    parser.set_defaults(reader="google/flan-t5-small", questions=11)
    options = parser.parse_args()
    if options.inside:
        print(json.dumps(time_shape(SHAPES[options.inside], options)))
        return
    results = {}
    for name in options.shapes:
        _, peak, output = measure_command(sys.executable, *sys.argv, "--inside", name)
        results[name] = SimpleNamespace(**json.loads(output), peak=peak)
    rate = max(result.rate for result in results.values())  # a slow probe would inflate its shape's efficiency
    print(f"{'shape':<22}{'scores s':>9}{'floor s':>9}{'of floor':>9}{'audit s':>9}{'peak GB':>9}")
    for name, result in results.items():
        floor_seconds = result.flops / rate
        columns = f"{result.scores:>9.2f}{floor_seconds:>9.2f}{floor_seconds / result.scores:>9.0%}"
        print(f"{name:<22}{columns}{result.audit:>9.1f}{result.peak / 1e9:>9.1f}")


if __name__ == "__main__":
    main()
