"""The Store contract, on disk and on S3. Only S3 needs a service."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from distractor.storage.locations import open_store


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.service)])
def store(request, tmp_path):
    if request.param == "disk":
        return open_store(str(tmp_path))
    request.getfixturevalue("minio")
    return open_store(f"s3://bucket/a b+é/{tmp_path.name}/")


def test_store_lists_reads_overwrites_and_deletes_keys(store):
    for key in ("top", "directory/b", "directory/a", "directory/deep/c", "directory2/d", ".hidden/e"):
        store.write(key, key.encode())
    assert (store.list_names(), store.list_names("directory"), store.list_names("absent")) == (
        ["directory", "directory2", "top"],
        ["a", "b", "deep"],
        [],
    )
    assert store.fetch("top").read_bytes() == b"top"
    store.write("top", b"again")
    assert store.read("top") == store.fetch("top").read_bytes() == b"again"
    assert -2 < store.get_age("top") < 60
    store.delete("top")
    store.delete("top")
    assert not store.exists("top")
    for read_key in (store.read, store.fetch):
        with pytest.raises(FileNotFoundError):
            read_key("top")


@pytest.mark.parametrize("key", ["top", "directory/key"])
def test_failed_write_preserves_the_old_file_and_leaves_no_temporary_file(store, key, tmp_path):
    def write_partially():
        with store.open_atomic_write(key) as temp_path:
            temp_path.write_bytes(b"half")
            raise RuntimeError

    store.write(key, b"old")
    with pytest.raises(RuntimeError):
        write_partially()
    assert store.read(key) == b"old"
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.read_bytes() != b"old"]


def test_exactly_one_concurrent_create_succeeds(store):
    with ThreadPoolExecutor(8) as pool:
        created = list(pool.map(lambda number: store.create("key", b"%d" % number), range(8)))
    assert (sum(created), store.read("key")) == (1, b"%d" % created.index(True))
