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
