import json
import os
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.service

ROOT = Path(__file__).parents[2]


def render_config(env_file):
    command = ["docker-compose", "-f", ROOT / "infra/compose.yaml", "--env-file", env_file, "--profile", "gpu"]
    return subprocess.run([*command, "config", "--format", "json"], capture_output=True, text=True)


def test_compose_file_has_no_default_passwords():
    assert "run make up" in render_config(os.devnull).stderr


def test_compose_file_with_generated_passwords_is_valid_and_publishes_only_on_loopback(tmp_path):
    (tmp_path / "infra").mkdir()
    subprocess.run(["make", "-f", ROOT / "Makefile", "infra/.env"], cwd=tmp_path, check=True, capture_output=True)
    passwords = {line.partition("=")[2] for line in (tmp_path / "infra/.env").read_text().split()}
    assert [len(password) for password in passwords] == [32] * 3
    assert (tmp_path / "infra/.env").stat().st_mode & 0o077 == 0

    result = render_config(tmp_path / "infra/.env")
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    published = {(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", [])}
    assert published == {("prefect", "127.0.0.1"), ("minio", "127.0.0.1")}
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["bucket"]
    assert services["gpu-worker"]["command"] == ["--resources=GPU=1"]
    assert services["prefect"]["environment"]["PREFECT_SERVER_API_AUTH_STRING"].removeprefix("admin:") in passwords
