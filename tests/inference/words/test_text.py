"""The cache of embeddings. test_owl_vit.py compares the encoder with that of `transformers`."""

import numpy as np
import pytest

from mmsgg import hub
from mmsgg.inference.words import text


@pytest.fixture
def encoded(tmp_path, monkeypatch):
    """The texts that reach a stand-in for the encoder, which embeds their lengths."""
    seen = []

    def encode(texts, repo):
        seen.extend(texts)
        return np.array([[len(each), 1] for each in texts], np.float32)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(text, "_encode", encode)
    return seen


embed = text.embed.__wrapped__  # As in a new process.


def test_each_text_is_embedded_once_across_vocabularies(encoded):
    assert embed(("cat", "7", "cat"))[:, 0].tolist() == [3, 1, 3]
    assert embed(("07", "cat", "'; --"))[:, 0].tolist() == [2, 3, 5]
    assert sorted(encoded) == ["'; --", "07", "7", "cat"]


def test_a_damaged_cache_changes_no_result(encoded):
    embed(("cat",))
    next(hub.cache_folder().glob("*.sqlite")).write_bytes(b"not a database" * 100)
    assert embed(("cat", "zebra"))[:, 0].tolist() == [3, 5]
