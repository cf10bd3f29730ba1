import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distractor.data.fid_rules import FidAnswerFinder
from distractor.data.matching import AnswerFinder

MATCHES = [
    ("New York", "in new\u00a0 york, today"),
    ("U.S.", "the u.s. army"),
    ("Röntgen", "Ro\u0308ntgen rays"),
    ("東京", "日本の首都は東京です"),
    ("1964年", "大会は1964年に開かれた"),
    ("*", "a * marks it"),
    # Typography
    ("1871-1875", "from 1871\u20131875."),
    ("1871", "from 1871\u20131875."),
    ("1875", "from 1871 \u20131875."),
    ("1875", "the year\u20141875"),
    ("D'Arcy", "Mr D\u2019Arcy left"),
    ("88番", "\uff18\uff18番の札"),
    ("Sheffield", "in She\ufb03eld"),
    ("lighthouse", "a light\u00adhouse"),
    ("Jean Luc", "Jean-Luc spoke"),
    ("Lisbon.", "Lisbon is hilly"),
    ("\u201cLisbon\u201d", "Lisbon is hilly"),
    ("Strasse", "die Straße"),
    ("H2O", "pure H₂O"),
    ("Kodak", "a Kodak™ film"),
    ("1952", "عام ١٩٥٢"),
    # Numbers
    ("7", "It has 7."),
    ("7", "on May 7,2010"),
    ("7", "a 7-day week"),
    ("2010", "on 7.5.2010"),
    ("2010", "on 7/5/2010"),
    ("7000", "about 7,000 people"),
    ("7,000", "about 7 000 people"),
    ("$70", "a fee of $70.00 applies"),
    ("0.5", "a share of .5"),
    ("-12", "it fell to \u221212 degrees"),
    ("19", "COVID-19 cases"),
    ("seven", "seven seas"),
    ("七", "有七座桥"),
    # Particles and proclitics
    ("부산", "그 배는 부산에서 왔다"),
    ("부산", "항구는 부산입니다."),
    ("1952", "1952년에 지었다"),
    ("NASA", "NASA는 크다"),
    ("القاهرة", "ولد بالقاهرة"),
    ("חיפה", "נולד בחיפה"),
    # Names that are also words
    ("WHO", "the WHO met"),
    ("May", "it opened in may"),
    ("A", "She has blood group A and a cold"),
    ("C++", "written in C++11 and C++."),
]
NON_MATCHES = [
    ("York New", "in New York"),
    ("art", "the party started"),
    ("Rontgen", "Röntgen rays"),
    ("京東", "日本の首都は東京です"),
    ("", "anything"),
    ("\u200b", "anything"),
    ("19", "in 1989"),
    *(("7", text) for text in ("3.7 m", "7.3 m", "7,000", "3,7 m", "7 000", "at 7:30", "1/7", "-7", "7 million", ".7")),
    ("7.0", "7 pins"),
    ("-12", "12 degrees"),
    ("102", "10² m"),
    ("21", "2½ hours"),
    ("2", "2½ hours"),
    ("seven", "twenty-seven seas"),
    ("twenty", "twenty-seven seas"),
    ("七", "有十七座桥"),
    ("부산", "부산대학교"),
    ("No", "It was No. 7, and no more."),
    ("yes.", "Yes, it is."),
    ("True", "a true story"),
    ("是", "他是老师"),
    ("WHO", "The man who left"),
    ("May", "It may rain"),
    ("A", "A man has a cold"),
    ("C", "written in C++"),
    ("C#", "written in C"),
]


@pytest.mark.parametrize(("answer", "text"), MATCHES)
def test_answer_matches_typographic_variants(answer, text):
    assert AnswerFinder([answer])(text)


@pytest.mark.parametrize(("answer", "text"), NON_MATCHES)
def test_incidental_occurrence_does_not_match(answer, text):
    assert not AnswerFinder([answer])(text)


@given(
    st.lists(
        st.sampled_from(["7", "1,000", "-3", ".5", "O\u2019", "é", "東", "서울", "C++", "(", "$", " ", "½"]), min_size=1
    )
)
def test_answer_matches_a_sentence_that_contains_it(fragments):
    answer = "x " + "".join(fragments)
    assert AnswerFinder([answer])(f"It is {answer} indeed")


@pytest.mark.parametrize(
    ("answer", "text", "expected"), [("7", "3.7 m", True), ("no", "No. 7", True), ("D'Arcy", "D\u2019Arcy", False)]
)
def test_fid_rules_preserve_published_behaviour(answer, text, expected):
    assert FidAnswerFinder([answer])(text) is expected


def test_excerpts_of_a_long_text_match_like_the_whole_text(monkeypatch):
    rng = random.Random(0)
    words = "of in a ab one twenty million new york yorker 5 15 2.5 1,000 000 5.00 .5 1/2 -5 $ c++ o- é 中 서울은 US"

    def sample_text(word_count):
        pool = words.split() + ["the", "river"] * rng.choice([0, 40])
        return "".join(word + rng.choice([*" " * 12, "-", ", ", " - - "]) for word in rng.choices(pool, k=word_count))

    cases = [([sample_text(rng.randint(1, 3)) for _ in range(2)], sample_text(70)) for _ in range(3000)]
    cases += [([" ".join(text.split()[20 : rng.randint(21, 26)])], text) for _, text in cases[:1000]]
    actual = [AnswerFinder(answers)(text) for answers, text in cases]
    monkeypatch.setattr("distractor.data.matching._MIN_EXCERPTED_CHARS", 10**9)
    assert actual == [AnswerFinder(answers)(text) for answers, text in cases]
    assert 0.2 < sum(actual) / len(actual) < 0.8
