import csv
import io

import pytest

from distractor.errors import BadInputError
from distractor.pipelines.audit.report.review import escape_spreadsheet_cell, review_run
from distractor.storage.tables import read_tables
from support.scripted import build_scripted_record, run_scripted_audit

RECORDS = [build_scripted_record(number, [0, 5, 6]) | {"question": f"=1+{number}, é"} for number in range(30)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return run_scripted_audit(tmp_path_factory.mktemp("review") / "run", RECORDS, experiments="scores")


@pytest.fixture
def sheet(store, tmp_path):
    review_run(store.location, 20, tmp_path / "review.csv")
    return tmp_path / "review.csv"


def read_cells(sheet):
    return list(csv.reader(io.StringIO(sheet.read_text("utf-8-sig"))))


def fill_sheet(sheet, categories, encoding="utf-8", preamble=(), **dialect):
    header, *rows = read_cells(sheet)
    for row, category in zip(rows, categories, strict=False):
        row[1] = category
    with sheet.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows([*preamble, header, *rows, [""] * 4])


def test_sample_is_deterministic_and_contains_only_changed_answers(store, sheet, tmp_path):
    review_run(store.location, 20, tmp_path / "again.csv")
    assert sheet.read_bytes() == (tmp_path / "again.csv").read_bytes()
    _, *rows = read_cells(sheet)
    assert len({row[0] for row in rows}) == 20
    assert {(row[2], row[3][:4], row[6]) for row in rows} == {("yes", "'=1+", "wrong")}


@pytest.mark.parametrize("text", ["=cmd|x", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\r\n=1", "1/2", "007", "May 5"])
def test_formula_number_and_date_cells_are_escaped(text):
    assert escape_spreadsheet_cell(text) == f"'{text.strip()}"


def test_no_formula_follows_a_semicolon():
    assert escape_spreadsheet_cell("a;=1+1;b") == "a; =1+1;b"


@pytest.mark.parametrize(
    "options", [{}, {"delimiter": ";", "encoding": "cp1252"}, {"delimiter": "\t"}, {"preamble": [["My review"], []]}]
)
def test_a_filled_sheet_is_tallied_and_not_modified(store, sheet, options):
    fill_sheet(sheet, ["variant"] * 4 + [" Conflict"] * 2 + ["distraction"] * 10, **options)
    original_bytes = sheet.read_bytes()
    lines = review_run(store.location, sheet=sheet)
    assert lines[0] == "20 changed answers; 20 were right before, and 16 of those have a category:"
    assert read_tables(store)["review"].select("cases", "estimate").rows() == [
        (4, 0.25),
        (2, 0.125),
        (10, 0.625),
        (0, 0),
    ]
    assert sheet.read_bytes() == original_bytes


def test_an_unfilled_sheet_is_not_tallied(store, sheet):
    assert review_run(store.location, sheet=sheet)[0].startswith("No case that was right before has a category yet")


def test_an_invalid_category_error_names_its_value_and_line(store, sheet):
    fill_sheet(sheet, ["variant", "varient"])
    with pytest.raises(BadInputError, match="line 3: 'varient' is not one of"):
        review_run(store.location, sheet=sheet)
