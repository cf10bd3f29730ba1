import pytest

from distractor.errors import BadInputError
from distractor.pipelines.audit.manifest import AuditManifest
from distractor.pipelines.status import get_run_status
from distractor.storage.locations import open_store


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "not a run directory"), ("{", "damaged"), ("[]", "damaged"), ('{"format_version": 99}', "Upgrade")],
)
def test_a_missing_or_invalid_manifest_raises_with_the_cause(tmp_path, content, message):
    if content:
        (tmp_path / "run.json").write_text(content)
    with pytest.raises(BadInputError, match=message):
        AuditManifest.read(open_store(str(tmp_path)))


@pytest.mark.parametrize(
    ("key", "content", "expected"),
    [
        ("paper.json", "{}", "interrupted"),
        ("paper.json", '{"out": "study", "train": {}}', "complete"),
        ("predict.json", '{"model": "system"}', "complete"),
        ("comparison.json", '{"format_version": 2, "hard_cutoff": -2.3}', "complete"),
    ],
)
def test_the_marker_files_of_the_first_release_have_a_status(tmp_path, key, content, expected):
    (tmp_path / key).write_text(content)
    assert get_run_status(str(tmp_path)).state.startswith(expected)
