import pytest

from mmsgg import formats


@pytest.fixture
def published(monkeypatch):
    """Makes every data set pass for a benchmark's own files."""
    read = formats.read

    def as_published(*args, **kwargs):
        annotations = read(*args, **kwargs)
        annotations.published = True
        return annotations

    monkeypatch.setattr(formats, "read", as_published)
