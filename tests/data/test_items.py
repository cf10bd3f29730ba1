"""Every layout parses to the same items, and ambiguous input is rejected."""

import csv
import json
import shutil

import polars as pl
import pytest

from distractor.data.item_files import read_item_file
from distractor.data.items import Item
from distractor.errors import BadInputError
from distractor.pipelines.choice.splits import read_splits
from distractor.settings.choice import Splits
from support.questions import write_lines

DOC = "A: Buses beat roads.\nB: Really?"
QUESTIONS = [("So _ .", ["more buses", "more roads", "neither"], 0), ("Who doubts it?", ["Ann", "nobody", "Bo"], 2)]


def build_rows(format_answer=lambda options, n: "ABC"[n], **extra_fields):
    return [
        {"doc": DOC, "query": q, "options": options, "answer": format_answer(options, n)} | extra_fields
        for q, options, n in QUESTIONS
    ]


def build_race(doc=DOC):
    questions, options, answers = zip(*QUESTIONS, strict=True)
    return {
        "article": doc,
        "questions": questions,
        "options": options,
        "answers": ["ABC"[n] for n in answers],
        "id": "m1",
    }


def read_items(path, **options):
    return [item for _, item in read_item_file(path, path.name, **options)]


def write_csv(path, records):
    with path.open("w", newline="") as file:
        (writer := csv.DictWriter(file, list(records[0]), delimiter=";")).writeheader()
        writer.writerows(records)


def build_column_rows(format_column):
    return [
        {"Passage": DOC, "Question": q, "Answer": "abc"[n]}
        | {format_column(i): o for i, o in enumerate([*options, ""])}
        for q, options, n in QUESTIONS
    ]


LAYOUTS = {
    "letters": lambda path: write_lines(path, build_rows()),
    "texts": lambda path: write_lines(path, build_rows(lambda options, n: options[n])),
    "from 0": lambda path: write_lines(path, build_rows(lambda _, n: n)),
    "from 1": lambda path: write_lines(path, build_rows(lambda _, n: n + 1)),
    "parquet": lambda path: pl.DataFrame(build_rows()).write_parquet(path),
    "lists in cells": lambda path: write_csv(path, build_rows()),
    "lettered columns": lambda path: write_csv(path, build_column_rows(lambda i: "ABCD"[i])),
    "numbered columns": lambda path: write_csv(path, build_column_rows(lambda i: f"Option {i + 1}")),
    "options by letter": lambda path: write_lines(
        path, [r | {"options": dict(zip("ABC", r["options"], strict=True))} for r in build_rows()]
    ),
    "labelled options": lambda path: write_lines(
        path,
        [
            r
            | {
                "options": {"label": list(labels[::-1]), "text": r["options"][::-1]},
                "answer": [labels["ABC".index(r["answer"])]],
            }
            for r, labels in zip(build_rows(), ("ABC", "123"), strict=True)
        ],
    ),
    "race": lambda path: path.write_text(json.dumps(build_race())),
    "dream": lambda path: path.write_text(
        json.dumps([[DOC.split("\n"), [{"question": q, "choice": o, "answer": o[n]} for q, o, n in QUESTIONS], "1-1"]])
    ),
    "agieval": lambda path: write_lines(
        path,
        [
            {
                "passage": DOC,
                "question": q,
                "options": [f"({a}){o}" for a, o in zip("ABC", options, strict=True)],
                "label": "ABC"[n],
                "answer": None,
            }
            for q, options, n in QUESTIONS
        ],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_all_layouts_parse_to_the_same_items(tmp_path, layout):
    LAYOUTS[layout](path := tmp_path / "items")
    items = read_items(path)
    assert [(item.doc, item.query, list(item.options), item.answer) for item in items] == [
        (DOC, *question) for question in QUESTIONS
    ]
    assert len({item.id for item in items}) == 2


@pytest.mark.parametrize("archive", [None, "gztar", "zip"])
def test_race_directories_define_splits_and_part(tmp_path, archive):
    for directory in ("train/middle", "train/high", "dev/middle", "test/middle", "test/high"):
        (tmp_path / "RACE" / directory).mkdir(parents=True)
        (tmp_path / "RACE" / directory / "1.txt").write_text(json.dumps(build_race(directory)))
    (tmp_path / "RACE/train/middle/2.txt").write_text(
        json.dumps(build_race() | {"questions": [], "options": [], "answers": []})
    )
    (tmp_path / "RACE/train/middle/._1.txt").write_bytes(b"\0\5")
    (tmp_path / "RACE/README.txt").write_text("terms")
    data = shutil.make_archive(tmp_path / "race", archive, tmp_path, "RACE") if archive else tmp_path / "RACE"
    splits, _ = read_splits(Splits(data=data, part="middle", test_limit=1))
    assert {name: [item.doc for item in items] for name, items in splits.items()} == {
        "train": ["train/middle"] * 2,
        "dev": ["dev/middle"] * 2,
        "test": ["test/middle"],
    }


def test_dev_is_split_by_doc_and_test_items_are_removed_from_train(tmp_path):
    data = write_lines(tmp_path / "data", [build_race(f"doc {n}") for n in range(20)])
    splits, _ = read_splits(Splits(data=data))
    assert len(splits["dev"]) == 4
    assert {item.doc for item in splits["dev"]}.isdisjoint(item.doc for item in splits["train"])
    resplit, leaked_count = read_splits(
        Splits(data=data, test=write_lines(tmp_path / "test", [build_race(splits["train"][0].doc)]))
    )
    assert (leaked_count, len(resplit["train"])) == (2, 34)
    resplit, _ = read_splits(Splits(data=data, test=write_lines(tmp_path / "test", [build_race(splits["dev"][0].doc)])))
    assert resplit["test"][0].doc not in {item.doc for item in resplit["dev"]}
    with pytest.raises(BadInputError, match="No item is left for dev"):
        read_splits(Splits(data=data, dev=tmp_path / "test", test=tmp_path / "test"))


def test_layout_may_differ_between_train_and_test_files(tmp_path):
    test_records = [
        {"opinion": "A.D.", "query": "when", "options": ["A.D. 100", "B.C. 200", "C.E. 3"], "Correct Answer": 1}
    ]
    files = {
        "data": write_lines(tmp_path / "data", [build_race("a"), build_race("b")]),
        "test": write_lines(tmp_path / "test", test_records),
    }
    (item,) = read_splits(Splits(**files, fields={"doc": "opinion"}, answers_are="from-0"))[0]["test"]
    assert (item.doc, item.options[item.answer]) == ("A.D.", "B.C. 200")
    with pytest.raises(BadInputError, match="No item has the field 'kind'"):
        read_splits(Splits(**files, fields={"doc": "opinion", "types": "kind"}, answers_are="from-0"))


def test_numbered_columns_sort_numerically_and_align_with_types(tmp_path):
    write_csv(
        tmp_path / "items",
        [{"doc": "d", "query": "q", "answer": 11, "type_2": "E1"} | {f"option_{n}": f"o{n}" for n in range(1, 12)}],
    )
    (item,) = read_items(tmp_path / "items")
    assert (item.options[item.answer], item.types[:3]) == ("o11", ((), ("E1",), ()))


@pytest.mark.parametrize(
    ("options", "answers", "expected"),
    [
        (["x", "y", "z"], [1, 2], {"from-0": [1, 2], "from-1": [0, 1]}),
        (["3", "2", "1"], [3, 1], {"text": [0, 2], "from-1": [2, 0]}),
        (["B", "A", "C"], ["A", "C"], {"letter": [0, 2], "text": [1, 2]}),
    ],
)
def test_ambiguous_answer_form_requires_answers_are(tmp_path, options, answers, expected):
    path = write_lines(
        tmp_path / "items", [{"doc": "d", "query": f"q{a}", "options": options, "answer": a} for a in answers]
    )
    with pytest.raises(BadInputError, match=f"{' or as '.join(expected)}. Specify --answers-are"):
        read_items(path)
    assert {form: [item.answer for item in read_items(path, answers_are=form)] for form in expected} == expected


@pytest.mark.parametrize(
    "types", [["", "e1+E3, E5", "trap"], {"B": "E5;E3", "C": "trap"}, [["E3", "E5", "E1"], "trap"]]
)
def test_only_the_highest_of_e1_to_e4_is_retained(tmp_path, types):
    (item,) = read_items(write_lines(tmp_path / "items", build_rows(types=types)[:1]))
    assert item.types == ((), ("E3", "E5"), ("trap",))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"answer": "D"}, "line 2: the answer 'D' matches no option"),
        ({"options": ["one"]}, "line 2: an item needs 2 to 26 options"),
        ({"query": ""}, "line 2: there is no question"),
        ({"doc": None}, "line 2: there is no doc"),
        ({"types": ["E1", "E1", "E1"]}, "none for the answer"),
        (build_race() | {"query": None, "answer": None, "answers": ["A"]}, "differ in length"),
    ],
)
def test_invalid_item_is_rejected_with_location(tmp_path, overrides, message):
    with pytest.raises(BadInputError, match=message):
        read_items(write_lines(tmp_path / "items", [build_rows()[0], build_rows()[1] | overrides]))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("So  _  .", "So x ."),
        ("He was born   in a   _  family.", "He was born in a x family."),
        ("Who enforces   a ban?", "Who enforces a ban? x"),
        ("you can      .", "you can x ."),
        ("It is ( ) or ____?", "It is x or ____?"),
        ("What is snake_case?", "What is snake_case? x"),
        ("What does os.getcwd() return?", "What does os.getcwd() return? x"),
        ("__init__ and close() are called ().", "__init__ and close() are called x ."),
        ("The capital is().", "The capital is x ."),
        ("正确的是()。", "正确的是 x 。"),
        ("答えは\uff08\u3000\uff09だ。", "答えは x だ。"),
        ("答えは\uff3f\uff3fだ。", "答えは x だ。"),
        ("答案是\u3010 \u3011", "答案是 x"),
    ],
)
def test_option_fills_the_first_blank_or_is_appended(query, expected):
    assert Item("", "", query, ("x", "y")).fill_blank(0) == expected


def test_duplicate_of_the_correct_option_is_correct():
    assert list(map(Item("", "", "", ("x", "y", "x"), 0).is_correct, range(3))) == [True, False, True]
