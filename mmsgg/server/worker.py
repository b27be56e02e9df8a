"""The one thread that runs models, the queue before it, and its memory of the last images."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from hashlib import sha256
from typing import Any, TypeVar

from starlette.exceptions import HTTPException

from mmsgg.inference.backends import Backend, Prepared, Proposals, Request
from mmsgg.inference.inferencer import SceneGraphInferencer

MAX_WAITING = 32
REMEMBERED = 4

T = TypeVar("T")


class Worker:
    """Runs one job at a time, in order of arrival. A model already uses every core."""

    def __init__(self, places: int = MAX_WAITING) -> None:
        self.free = places
        self._thread = ThreadPoolExecutor(1, "model")

    @contextmanager
    def place(self) -> Iterator[None]:
        """A place in the queue. Take it before reading a body, so that it bounds the memory too."""
        if not self.free:
            raise HTTPException(503, "the queue is full; try again shortly", {"Retry-After": "1"})
        self.free -= 1
        try:
            yield
        finally:
            self.free += 1

    async def run(self, job: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._thread.submit(job, *arguments))


class _RememberingBackend:
    """Keeps the arrays of the last few images. Filters and thresholds act after the network, so
    changing them then runs the decoder alone."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._kept = backend, OrderedDict[tuple, Proposals]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def __call__(self, images: Sequence[Prepared], request: Request) -> Iterator[Proposals]:
        request = replace(request, classes=None, predicates=None)
        for image in images:
            arrays = image.pixels, image.boxes, image.labels
            digests = (None if a is None else sha256(a.tobytes()).digest() for a in arrays)
            key = (*digests, image.sizes, request)
            if key not in self._kept:
                (self._kept[key],) = self._backend([image], request)
            self._kept.move_to_end(key)
            if len(self._kept) > REMEMBERED:
                self._kept.popitem(last=False)
            yield self._kept[key]


class Model:
    """A loaded model, for the worker's thread alone.

    Attributes:
        name: what `--model` would call it.
        remembering: the same inferencer, for an image that will come again with other options.
    """

    def __init__(self, name: str, infer: SceneGraphInferencer) -> None:
        self.name, self.infer, self.remembering = name, infer, copy(infer)
        self.remembering.backend = _RememberingBackend(infer.backend)

    def summary(self) -> dict[str, Any]:
        vocabulary, capabilities = self.infer.vocabulary, self.infer.capabilities
        return {
            "name": self.name,
            "classes": vocabulary.entities,
            "predicates": vocabulary.predicates,
            "open_vocabulary": capabilities.open_vocabulary,
        }
