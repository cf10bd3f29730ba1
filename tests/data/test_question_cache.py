import errno
import io

import pytest

from distractor.data import question_cache
from distractor.data.dataset_index import index_dataset
from distractor.data.question_cache import cache_questions
from distractor.data.questions import DataFile
from support.questions import build_record, write_lines


@pytest.fixture
def data(tmp_path):
    return DataFile(write_lines(tmp_path / "data.jsonl", map(build_record, range(12))))


def test_reads_after_indexing_do_not_parse_the_file(data):
    expected_questions, expected_index = list(data.read_questions()), index_dataset(data)
    with cache_questions(data) as cached:
        assert index_dataset(cached) == index_dataset(cached) == expected_index
        data.path.unlink()
        first, second = cached.read_questions(), cached.read_questions()
        assert [(next(first), next(second)) for _ in range(12)] == [(q, q) for q in expected_questions]


@pytest.mark.parametrize("max_bytes", [0, 3000])
def test_questions_beyond_the_size_limit_are_parsed_again(data, monkeypatch, max_bytes):
    monkeypatch.setattr(question_cache, "MAX_CACHE_BYTES", max_bytes)
    with cache_questions(data) as cached:
        index_dataset(cached)
        assert list(cached.read_questions()) == list(data.read_questions())
        assert cached.file.seek(0, io.SEEK_END) < max_bytes + 1500


@pytest.mark.parametrize("writes_partly", [True, False])
def test_a_full_temporary_directory_only_shortens_the_cache(data, monkeypatch, writes_partly):
    class SmallFile(io.BytesIO):
        def write(self, content):
            free_bytes = 3000 - self.tell()
            if len(content) > free_bytes and not writes_partly:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(content[:free_bytes])

    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: SmallFile())
    with cache_questions(data) as cached:
        index_dataset(cached)
        assert list(cached.read_questions()) == list(data.read_questions())
