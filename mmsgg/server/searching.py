"""The routes behind the page's Search."""

import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from fastapi import APIRouter, Response

from mmsgg.errors import InputError
from mmsgg.inference.search import ImageIndex
from mmsgg.server.predicting import as_json
from mmsgg.server.worker import Model, Worker

MATCHES = 48
# The page asks for the index in steps, so that other requests get their turn, and so that nothing
# is computed for a page that has been closed.
STEP_SECONDS = 0.5


def routes(folder: Path, model: Model, worker: Worker) -> APIRouter:
    router = APIRouter(prefix="/v1/folder", include_in_schema=False)
    index, pending = ImageIndex(folder, model.infer), deque[str]()

    def step() -> dict[str, int]:
        if not pending:
            pending.extend(index.pending())
        end = time.monotonic() + STEP_SECONDS
        while pending and time.monotonic() < end:
            with suppress(InputError):  # Label says what is wrong with such an image.
                index.add(pending.popleft())
        return {"indexed": len(index), "pending": len(pending)}

    @router.post("/index")
    async def extend() -> Response:
        with worker.place():
            return as_json(await worker.run(step))

    @router.get("/search")
    async def search(query: str) -> Response:
        with worker.place():
            matches = await worker.run(lambda: index.search(query, MATCHES, update=False))
        return as_json([match.to_dict() for match in matches])

    return router
