"""Looks through the dataset wrappers of a config."""

from collections.abc import Iterator
from typing import Any


def nested(dataset: Any) -> Iterator[Any]:
    """A dataset's config, and then those of all the datasets and wrappers inside it."""
    yield dataset
    for inner in [dataset["dataset"]] if "dataset" in dataset else dataset.get("datasets", ()):
        yield from nested(inner)


def unwrapped(dataset: Any) -> list[Any]:
    """The configs of the datasets that read labels: `dataset` itself, unless it is a wrapper."""
    return [each for each in nested(dataset) if not ("dataset" in each or "datasets" in each)]
