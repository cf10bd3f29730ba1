import pytest
from hypothesis import given
from hypothesis import strategies as st

from distractor.data.metrics import METRICS, Gold, compute_f1, contains_answer, is_exact_match


@pytest.mark.parametrize(
    ("reply", "gold"),
    [
        ("The  Beatles.", "beatles"),
        ("Ro\u0308ntgen", "Röntgen"),
        ("*", "*"),
        ("a.", "A"),
        ("a violin and a bow", "violin and bow"),
        ("vitamin a deficiency", "Vitamin A deficiency"),
        ("大阪。", "大阪"),
        ("D'Arcy", "D\u2019Arcy"),
        ("1871-1875", "1871\u20131875"),
        ("88番", "\uff18\uff18番"),
        ("«Lisbon»", "Lisbon"),
        ("**Lisbon**", "Lisbon"),
        ("25000", "25,000"),
        ("US", "U.S."),
        ("twenty one", "twenty-one"),
        ("R and B", "R&B"),
        ("$7", "7"),
        ("\u221212", "-12"),
    ],
)
def test_metrics_accept_equivalent_spellings(reply, gold):
    assert [METRICS[name](reply, Gold(["other", gold])) for name in ("exact_match", "f1", "contains")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("reply", "gold"),
    [
        ("theatre", "atre"),
        ("", "*"),
        ("?", "*"),
        ("the", "A"),
        ("", ""),
        ("27", "2.7"),
        ("12", "-12"),
        ("-12", "12"),
        ("45%", "4.5%"),
        ("12", "1/2"),
        ("12", "1-2"),
        ("730", "7:30"),
        ("3.7", "7"),
        ("£7", "$7"),
        ("F#", "F"),
        ("C", "C++"),
        ("O-", "O+"),
        ("Vitamin C", "Vitamin A"),
        ("vitamin deficiency", "Vitamin A deficiency"),
        ("No idea.", "no"),
        ("Whether it is true is not stated", "yes"),
        ("不是", "是"),
        ("B minor", "A minor"),
        ("It is a mystery", "A"),
        ("I have no idea", "no"),
        ("Yes, there is no doubt.", "no"),
        ("It was No. 7", "no"),
        ("That is not true.", "true"),
    ],
)
def test_similar_but_different_reply_is_incorrect(reply, gold):
    assert (is_exact_match(reply, Gold([gold])), contains_answer(reply, Gold([gold]))) == (False, False)


@pytest.mark.parametrize(
    ("reply", "gold", "f1", "contains"),
    [
        ("It is New York", ["Albany", "New York City"], 4 / 7, False),
        ("He lives in the US now", ["U.S."], 1 / 3, True),
        ("Paris's mayor", ["Paris"], 0.5, True),
        ("In 19520", ["1952"], 0, False),
        ("From the passages:\n\n1952", ["1952"], 0.5, True),
        ("It is nonprofit", ["non-profit"], 0, True),
        ("No, they differ.", ["no"], 0.5, True),
        ("首都は東京です", ["東京"], 4 / 9, True),
        ("", ["Paris"], 0, False),
    ],
)
def test_f1_and_contains_on_partial_overlap(reply, gold, f1, contains):
    assert (compute_f1(reply, Gold(gold)), contains_answer(reply, Gold(gold))) == (pytest.approx(f1), contains)


@pytest.mark.parametrize(
    ("reply", "gold"),
    [
        ("While it is true that both play, no, they differ.", "no"),
        ("No Lyon is not in Spain", "no"),
        ("Die Antwort ist ja", "ja"),
        ("7 billion dollars, up 5%", "$7 billion"),
        ("A is correct", "A"),
        ("a C#-based tool", "C#"),
        ("US- and UK-based", "US"),
        ("some 2 500 men", "2,500"),
    ],
)
def test_contains_answer_matches_within_a_sentence(reply, gold):
    assert contains_answer(reply, Gold([gold]))


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Oslo and Bern", (True, 1, True)),
        ("Berne, Oslo", (True, 1, True)),
        ("Oslo", (False, 2 / 3, False)),
        ("Bern and Berne", (False, 0.4, False)),
        ("First Oslo, then Berne", (False, 2 / 3, True)),
    ],
)
def test_multi_part_answer_requires_every_part(reply, expected):
    gold = Gold(["Oslo and Bern", "Oslo, Bern"], [["Oslo"], ["Bern", "Berne"]])
    assert [METRICS[name](reply, gold) for name in ("exact_match", "f1", "contains")] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("reply", "gold", "expected"),
    [("27", "2.7", True), ("12", "-12", True), ("The U.S.", "us", True), ("D'Arcy", "D\u2019Arcy", False)],
)
def test_fid_exact_match_follows_the_published_rule(reply, gold, expected):
    assert METRICS["fid_exact_match"](reply, Gold([gold])) is expected


@given(st.text(max_size=12), st.text(max_size=12))
def test_exact_match_is_symmetric_and_implies_the_other_metrics(reply, gold):
    is_match = is_exact_match(reply, Gold([gold]))
    assert is_match == is_exact_match(gold, Gold([reply]))
    assert is_match <= compute_f1(reply, Gold([gold])) <= 1
    assert is_match <= contains_answer(reply, Gold([gold]))
