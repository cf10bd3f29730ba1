import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from distractor.errors import BadInputError
from distractor.settings import DataSettings
from distractor.storage.locations import fetch_local_file


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.server.body
        self.send_response(404 if self.path == "/absent" else 200)
        self.send_header("Content-Length", str(len(body) + (self.path == "/truncated")))
        self.send_header("ETag", body.decode())
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server(tmp_path, monkeypatch):
    pem = tmp_path / "server.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-keyout", pem, "-out", pem, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    monkeypatch.setattr("urllib.request._opener", None)  # the opener caches the certificates that it first loaded
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "cache")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.body, server.url = b"one", f"https://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_download_reports_progress_and_is_cached_until_etag_changes(server):
    progress = []

    def fetch_content():
        return fetch_local_file(f"{server.url}/data", lambda *counts: progress.append(counts)).read_bytes()

    assert (fetch_content(), fetch_content(), progress) == (b"one", b"one", [(3, 3)])
    server.body = b"two"
    assert fetch_content() == b"two"


@pytest.mark.parametrize(("path", "message"), [("/absent", "returned 404"), ("/truncated", "interrupted at 3 of 4")])
def test_failed_download_is_not_cached(server, tmp_path, path, message):
    with pytest.raises(BadInputError, match=message):
        fetch_local_file(server.url + path)
    assert list((tmp_path / "cache").rglob("file")) == []


@pytest.mark.parametrize(
    "url", ["https://me:secret@host/a", "https://host/a?X-Amz-Signature=secret", "https://host/a?x=1&token=secret"]
)
def test_url_with_secret_is_rejected_without_echoing_it(url):
    with pytest.raises(BadInputError, match="must not contain") as error:
        DataSettings.build(data=url)
    assert "secret" not in str(error.value)
    assert DataSettings.build(data="https://host:8443/a@2?download=true").data
