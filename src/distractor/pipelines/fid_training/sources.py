"""Filter a data file's questions and order their passages for training."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from distractor.data.dataset_index import NO_ANSWER, REPEATED
from distractor.data.questions import DataFile, ReadStats
from distractor.data.records import Question
from distractor.hashing import hash_content
from distractor.pipelines.audit.analysis.hardest import rank_negatives
from distractor.pipelines.audit.analysis.rows import open_published_scores
from distractor.storage.locations import open_store


class NegativeRanking:
    """An audit's ranking of each question's negatives, looked up by text hash."""

    def __init__(self, location: str) -> None:
        run, rows = open_published_scores(open_store(location))
        ranked = rank_negatives(rows, run.settings.hard_cutoff)
        orders = ranked.group_by("question_key", maintain_order=True).agg(
            usable=pl.col("passage_key").filter(~pl.col("label_trouble")),
            suspect=pl.col("passage_key").filter("label_trouble"),
        )
        self._orders = orders.drop("question_key")
        self._row_indices = dict.fromkeys(rows.select_finished("scores")["question_key"], -1)  # -1: no negatives
        self._row_indices |= {key: row for row, key in enumerate(orders["question_key"])}

    def order_negatives(self, question: Question) -> Question | None:
        """Sort hardest first and unscored last, and drop suspected label errors. Return None if not in the audit."""
        if (row := self._row_indices.get(hash_content(question.text))) is None:
            return None
        usable, suspect = self._orders.row(row) if row >= 0 else ([], [])
        ranks = {key: rank for rank, key in enumerate(usable)}
        passages = [passage for passage in question.passages if passage.is_positive or passage.key not in suspect]
        passages.sort(key=lambda passage: ranks.get(passage.key, len(ranks)))
        return replace(question, passages=tuple(passages))


@dataclass(frozen=True)
class TrainingDataFile(DataFile):
    """FiD is invariant to passage order, so the order can encode which negatives to prefer."""

    passages: int = 100
    ranking: NegativeRanking | None = None

    def read_questions(self, stats: ReadStats | None = None) -> Iterator[Question]:
        """Yield the usable questions. `stats` counts the excluded ones by reason."""
        seen_ids, excluded_counts = set(), stats.counts if stats else Counter()
        for original in super().read_questions():
            truncated = replace(original, passages=original.passages[: self.passages])
            if not truncated.answers:
                excluded_counts[NO_ANSWER] += 1
            elif truncated.id in seen_ids:
                excluded_counts[REPEATED] += 1
            elif not truncated.positives:
                excluded_counts[f"no positive among the top {self.passages}"] += 1
            elif question := self.ranking.order_negatives(truncated) if self.ranking else truncated:
                seen_ids.add(question.id)
                yield question
            else:
                excluded_counts["not in the audit"] += 1
