import subprocess
import sys

import pytest

from distractor.cli.terminal import strip_control_characters
from distractor.errors import BadInputError
from distractor.settings import AuditSettings
from support import runs
from support.questions import build_record, write_lines


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("audit data.jsonl", "'reader' is required"),
        ("audit data.jsonl --reader r --precision fp8", "'fp16' or 'bf16'"),
        ("audit data.jsonl --reader r --experiments scores,grids", "'grids'"),
        ("audit data.jsonl --reader r --limit 0", "limit = '0'"),
        ("audit data.jsonl --reader r --config typo.toml", "no setting 'precison'"),
        ("audit absent.jsonl --reader r", "no file"),
        ("audit typo.toml --reader r", "line 1"),
        ("audit s3://key:se/cret@bucket/data --reader r", "Error: data: a location must not contain credentials"),
        ("audit data.jsonl --reader r --out gs://bucket", "gs:// is not supported"),
        ("status s3://key:se/cret@bucket/run", "Error: An s3:// location must not contain credentials"),
        ("serve", "needs a Prefect server"),
        ("status .", "not a run directory"),
        ("report .", "not a run directory"),
    ],
)
def test_bad_input_prints_one_line_and_exits_with_code_two(tmp_path, arguments, message):
    write_lines(tmp_path / "data.jsonl", [build_record(0)])
    (tmp_path / "typo.toml").write_text('precison = "bf16"')
    result = runs.run_command(*arguments.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert message in result.stderr
    assert len(list(tmp_path.iterdir())) == 2


def test_options_override_the_settings_file(tmp_path):
    (tmp_path / "s.toml").write_bytes(b'\xef\xbb\xbfreader = "r"\r\nlimit = 5\r\ncopies = [8, 1, 8]\r\n')
    settings = AuditSettings.build(tmp_path / "s.toml", data="d", limit=2, reader=None)
    assert (settings.reader, settings.limit, settings.copies) == ("r", 2, (1, 8))


@pytest.mark.parametrize(
    "template", ["{text}", "{question}", "{question} {text.__class__}", "{question} {text} {x}", "{"]
)
def test_template_with_missing_or_unknown_fields_is_rejected(template):
    with pytest.raises(BadInputError, match="template"):
        AuditSettings.build(data="d", reader="r", template=template)


@pytest.mark.parametrize(
    ("module", "heavy_modules"),
    [
        ("cli.main", {"torch", "prefect", "polars", "transformers", "huggingface_hub"}),
        ("flows.deployments", {"torch", "transformers", "boto3", "matplotlib"}),
    ],
)
def test_cli_and_flows_do_not_import_heavy_libraries(module, heavy_modules):
    script = f"import sys, distractor.{module}; print(*{heavy_modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_control_characters_are_replaced_with_spaces():
    assert strip_control_characters("a\x1b[2Jb\x07\nc") == "a [2Jb \nc"


FINALIZER_SIGINT_SCRIPT = """
import signal
from distractor.cli import terminal

class InterruptingFinalizer:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

with terminal.run_command() as progress:
    InterruptingFinalizer()
    progress.on_question_progress(1, 0, 2)
"""


def test_sigint_in_a_finalizer_stops_the_command():
    result = subprocess.run([sys.executable, "-c", FINALIZER_SIGINT_SCRIPT], capture_output=True, text=True)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (130, "Stopped.")
