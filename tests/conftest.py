import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real samples, which belong to others and are not in the repository."""
    folder = os.environ.get("MMSGG_TEST_DATA")
    if not folder:
        pytest.skip("MMSGG_TEST_DATA does not name a folder of real samples")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps generated scenes out of the user's cache, but not the hub's downloads."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    os.environ.setdefault("HF_HOME", str(Path(cache, "huggingface")))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
