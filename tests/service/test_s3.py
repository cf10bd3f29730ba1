import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from distractor.errors import BadInputError
from distractor.flows.runtime.server import find_free_port
from distractor.models.locations import make_fetchable, resolve_model
from distractor.storage.locations import fetch_local_file, open_store
from support import tiny

pytestmark = [pytest.mark.service, pytest.mark.usefixtures("minio")]


def test_listings_are_paginated_and_large_uploads_are_multipart():
    store, payload = open_store("s3://bucket/many"), os.urandom(20_000_000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: store.create(f"parts/{number}", b""), range(1003)))
    assert len(store.list_names("parts")) == len(store.list_versions("parts/")) == 1003
    store.write("large", payload)
    assert '-3"' in store.list_versions("large")["large"]
    assert store.read("large") == payload


@pytest.mark.parametrize(
    ("bucket", "variables", "message"),
    [
        ("absent", {}, "the bucket does not exist"),
        ("not a name", {}, "not a valid bucket name"),
        ("bucket", {"AWS_ACCESS_KEY_ID": "wrong-value"}, "AWS_ACCESS_KEY_ID"),
        ("bucket", {"AWS_SECRET_ACCESS_KEY": "wrong-value"}, "AWS_SECRET_ACCESS_KEY"),
        ("bucket", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no keys"),
        ("bucket", {"AWS_ENDPOINT_URL": "http://me:wrong-value@127.0.0.1:{port}"}, "cannot be reached"),
    ],
)
def test_invalid_bucket_key_or_endpoint_is_named_without_leaking_secrets(monkeypatch, bucket, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(port=find_free_port()))
    with pytest.raises(BadInputError, match=message) as error:
        open_store(f"s3://{bucket}/run")
    assert "wrong-value" not in str(error.value)


def test_data_file_is_cached_until_it_changes():
    store = open_store("s3://bucket/files")
    store.write("data", b"one")
    first = fetch_local_file("s3://bucket/files/data")
    assert fetch_local_file("s3://bucket/files/data").stat().st_ino == first.stat().st_ino
    store.write("data", b"two")
    assert (fetch_local_file("s3://bucket/files/data").read_bytes(), first.exists()) == (b"two", False)
    for missing_location in ("s3://bucket/files/dat", "s3://bucket"):
        with pytest.raises(BadInputError, match="no object"):
            fetch_local_file(missing_location)


def test_s3_reader_digest_matches_local_files_and_the_optimizer_is_not_downloaded(tmp_path):
    store = open_store("s3://bucket/model")
    for seed in (1, 2):
        (tiny.save_reader(tmp_path, seed=seed) / "optimizer.pt").write_bytes(b"large")
        for path in tmp_path.iterdir():
            store.write(path.name, path.read_bytes())
        checkpoint = resolve_model("s3://bucket/model/")
        assert checkpoint.digest == resolve_model(str(tmp_path)).digest
    assert not (make_fetchable(checkpoint).fetch_directory() / "optimizer.pt").exists()
