"""The paper's manual review of changed answers: write a CSV sheet, and tally its categories once it is filled in."""

import csv
import io
from pathlib import Path

import numpy as np
import polars as pl

from distractor.data.normalization import normalize_answer
from distractor.errors import BadInputError
from distractor.hashing import hash_content
from distractor.pipelines.audit.analysis.hardest import attach_texts
from distractor.pipelines.audit.analysis.rows import StoredRows, open_published_scores
from distractor.reporting.formatting import format_count, format_estimate
from distractor.stats.intervals import PROPORTION_BOUNDS, bootstrap_means
from distractor.storage import tables
from distractor.storage.lease import acquire_lease
from distractor.storage.local import create_file
from distractor.storage.locations import open_store

CATEGORIES = {
    "variant": "the new answer is another way to write a gold one",
    "conflict": "the passage gives evidence for the new answer",
    "distraction": "the new answer is wrong, and the passage gives no evidence for it",
    "other": "none of these, or the answer was wrong before",
}
_MAX_CELL_CHARACTERS = 30_000  # Excel's limit is 32,767 characters


def review_run(out: str, cases: int = 100, sheet: Path | None = None) -> list[str]:
    """Write `sheet` if it does not exist, and tally it otherwise; never overwrite it. Return the lines to print."""
    store = open_store(out)
    run, rows = open_published_scores(store)
    rows = rows.exclude(rows.training_keys)
    if sheet is None and "://" in store.location:
        raise BadInputError(f"Run {store.location} is on S3. Pass a local sheet path to --file.")
    sheet = sheet or Path(store.locate("review.csv"))
    legend = [f"  {name}: {description}" for name, description in CATEGORIES.items()]
    if not sheet.exists():
        sample = sample_changes(rows, cases, run.settings.seed)
        if sample.is_empty():
            scope = " outside the reader's training questions" * bool(rows.training_keys)
            return [f"No negative changed an answer{scope}, so there is nothing to review."]
        if not create_file(sheet, _format_sheet(sample).encode("utf-8-sig")):  # Excel detects UTF-8 by the BOM
            raise BadInputError(f"{sheet} was created concurrently by another process, and was not overwritten.")
        next_step = "Fill in the category column, save it as CSV, and run this command again."
        return [f"Wrote {format_count(sample.height, 'changed answer')} to {sheet}", next_step, *legend]

    reviewed = read_sheet(sheet, rows)
    table = tally_categories(reviewed)
    if table is None:
        return [f"No case that was right before has a category yet in {sheet}", *legend]
    with acquire_lease(store):
        tables.write_tables(store, {"review": table})
    return [
        f"{format_count(reviewed.height, 'changed answer')}; {reviewed['right_before'].sum()} were right before, "
        f"and {table['cases'].sum()} of those have a category:",
        *(f"  {row['category']}: {row['cases']}, {format_estimate(row, 'percent')}" for row in table.to_dicts()),
    ]


def sample_changes(rows: StoredRows, cases: int, seed: int) -> pl.DataFrame:
    """Return a seeded sample of at most `cases` negatives whose copies changed the answer."""
    graded = rows.scan_scored_negatives().drop_nulls([rows.metric, "right_before"])
    changed = graded.filter(pl.col("answer") != pl.col("base_answer")).sort("question_id", "rank").collect()
    indices: list[int] = []
    for index in np.random.default_rng(abs(seed)).permutation(changed.height).tolist():
        if normalize_answer(changed["answer"][index]) != normalize_answer(changed["base_answer"][index]):
            indices.append(index)
        if len(indices) == cases:
            break
    return attach_texts(rows, changed[indices])


def _format_sheet(sample: pl.DataFrame) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_ALL)
    text_columns = ["question", "gold_answers", "answer_before", "answer_after", "title", "passage", "question_id"]
    writer.writerow(["case", "category", "right_before", *text_columns])
    for row in sample.to_dicts():
        cells = [row["question"], " | ".join(row["answers"]), row["base_answer"], row["answer"]]
        cells += [row["title"], row["text"], row["question_id"]]
        case = f"{_hash_question_id(row['question_id'])}-{row['rank']}"
        writer.writerow([case, "", "yes" if row["right_before"] else "no", *map(escape_spreadsheet_cell, cells)])
    return buffer.getvalue()


def _hash_question_id(question_id: str) -> str:
    """Return a code for `question_id`, which a spreadsheet might otherwise convert to a number or a date."""
    return f"q{hash_content(question_id)[:12]}"


def escape_spreadsheet_cell(text: str) -> str:
    """Return `text` with a leading apostrophe if a spreadsheet might parse it as a formula, a number or a date."""
    text = " ".join(text.split())[:_MAX_CELL_CHARACTERS]
    # Where the list separator is a semicolon, a spreadsheet starts a cell after each one, quotes or not.
    for sign in "=+-@":
        text = text.replace(f";{sign}", f"; {sign}")
    return f"'{text}" if text and (not text[0].isalpha() or (len(text) < 20 and text[-1].isdigit())) else text


def read_sheet(sheet: Path, rows: StoredRows) -> pl.DataFrame:
    """Return the sheet's cases. Only the ASCII columns `case` and `category` are read, so any 8-bit encoding works."""
    lines = io.StringIO(sheet.read_bytes().decode("utf-8-sig", errors="replace"), newline=None).readlines()
    start = next((i for i, line in enumerate(lines) if "case" in line.lower() and "category" in line.lower()), None)
    if start is None:
        raise BadInputError(f"{sheet} has no header with case and category. Save the sheet as CSV in UTF-8.")
    csv_reader = csv.reader(lines[start:], delimiter=max(",;\t", key=lines[start].count), skipinitialspace=True)
    right_before = rows.all_questions.select("question_id", rows.is_correct("base_") & ~pl.col("in_training")).rows()
    questions_by_code = {_hash_question_id(question_id): (question_id, right) for question_id, right in right_before}
    cases: dict[str, tuple[str, bool, str | None]] = {}
    try:
        header = [name.strip().lower() for name in next(csv_reader)]
        for cells in csv_reader:
            row = {name: cell.strip().lower() for name, cell in zip(header, cells, strict=False)}
            case, category = row.get("case", ""), row.get("category", "")
            location = f"{sheet}, line {start + csv_reader.line_num}"
            if not case and not category:
                continue
            if (code := case.partition("-")[0]) not in questions_by_code or case in cases:
                raise BadInputError(f"{location}: case {case!r} is a duplicate or does not belong to this run.")
            if category and category not in CATEGORIES:
                raise BadInputError(f"{location}: {category!r} is not one of {', '.join(CATEGORIES)}.")
            cases[case] = (*questions_by_code[code], category or None)
    except csv.Error as error:
        raise BadInputError(f"{sheet}, line {start + csv_reader.line_num}: {error}.") from error
    columns = {"question_id": pl.String, "right_before": pl.Boolean, "category": pl.String}
    return pl.DataFrame(list(cases.values()), columns, orient="row")


def tally_categories(reviewed: pl.DataFrame) -> pl.DataFrame | None:
    """Return each category's share of the categorized cases whose answer was correct before."""
    categorized = reviewed.filter("right_before").drop_nulls("category")
    if categorized.is_empty():
        return None
    count_columns = ((pl.col("category") == name).sum().alias(name) for name in CATEGORIES)
    sums = categorized.group_by("question_id").agg(count_columns)
    counts = sums.sort("question_id").drop("question_id").to_numpy().astype(float)
    table = pl.DataFrame({"category": list(CATEGORIES), "cases": counts.sum(axis=0).astype(int)})
    return table.hstack(bootstrap_means(counts, PROPORTION_BOUNDS, counts.sum(axis=1)))
