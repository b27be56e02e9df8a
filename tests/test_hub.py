"""Downloads: pinned, checked once, and usable without a network."""

import hashlib

import pytest

from mmsgg import hub
from mmsgg.errors import DownloadError, InputError

CONTENT = b"weights"
SHA256 = hashlib.sha256(CONTENT).hexdigest()
GIT_ID = hashlib.sha1(b"blob 7\0" + CONTENT).hexdigest()
REVISION = "a" * 40


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Puts a file into an offline client's cache, as a download at `REVISION` leaves it."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(hub.PINNED, "us/pinned", (REVISION, SHA256))

    def put(model, name, blob):
        root = tmp_path / f"models--us--{model}"
        for folder in "blobs", "refs", f"snapshots/{REVISION}":
            (root / folder).mkdir(parents=True)
        if model != "pinned":
            (root / "refs" / "main").write_text(REVISION)
        (root / "blobs" / blob).write_bytes(CONTENT)
        (root / "snapshots" / REVISION / name).symlink_to(root / "blobs" / blob)
        return root / "blobs" / blob

    return put


@pytest.mark.parametrize(
    ("model", "name", "blob"),
    [("pinned", hub.WEIGHTS, "x"), ("other", hub.WEIGHTS, SHA256), ("pinned", "a.json", GIT_ID)],
)
def test_a_cached_file_serves_offline_and_is_hashed_only_when_it_has_changed(
    cached, monkeypatch, model, name, blob
):
    blob = cached(model, name, blob)
    assert hub.hub_file(f"us/{model}", name).read_bytes() == CONTENT
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "file_digest")
        assert hub.hub_file(f"us/{model}", name).resolve() == blob
    blob.write_bytes(CONTENT[:-1])
    with pytest.raises(InputError, match=r"fails its checksum\. Delete it"):
        hub.hub_file(f"us/{model}", name)


def test_a_dropped_download_gets_one_message(cached, monkeypatch):
    class TransportError(Exception):
        pass

    def drop(repo, name, revision):
        raise TransportError(f"peer closed the connection at {revision}\nmore")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", drop)
    with pytest.raises(DownloadError, match=rf"\(peer closed the connection at {REVISION}\)\. "):
        hub.hub_file("us/pinned", hub.WEIGHTS)
