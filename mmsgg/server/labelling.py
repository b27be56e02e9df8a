"""The routes behind the page's Label and Teach. They serve the page, and are no public API."""

from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from PIL import Image
from pydantic import BaseModel

from mmsgg.errors import InputError
from mmsgg.formats.json_files import decoder
from mmsgg.formats.pictures import picture_size, to_pixels
from mmsgg.graph import SceneGraph
from mmsgg.graph.files import BAD_JSON, json_fault
from mmsgg.server.labels import ConflictError, ImageLabels, Labels
from mmsgg.server.predicting import MAX_SHOWN_SIDE, as_json, as_preview
from mmsgg.server.teaching import Teacher
from mmsgg.server.worker import Model, Worker


class NameChange(BaseModel):
    kind: Literal["classes", "predicates"] = "classes"
    add: list[str] = []
    remove: list[str] = []
    listed_only: bool | None = None


def draft_words(model: Model, listed: list[str], kind: str, only: bool) -> tuple[str, ...] | None:
    """The classes or predicates to ask a model for, or None for its own."""
    own, is_open = model.summary()[kind], model.infer.capabilities.open_vocabulary
    usable = listed if is_open else [name for name in listed if name in own]
    if only:
        return tuple(usable) or None
    added = [name for name in usable if name not in own]
    return (*own, *added) if added else None


def _draft(model: Model, labels: Labels, name: str) -> SceneGraph:
    names = labels.names()
    words: dict[str, Any] = {
        kind: draft_words(model, [word for word, _ in names[kind]], kind, names["listed_only"])
        for kind in ("classes", "predicates")
    }
    return model.remembering(Path(labels.path(name)), all_entities=True, **words)[0]


def image_routes(labels: Labels) -> APIRouter:
    router = APIRouter(prefix="/v1/folder", include_in_schema=False)

    @router.get("/images")
    def images() -> Response:
        return as_json(labels.scan())

    @router.get("/pixels")
    def pixels(
        request: Request, name: str, side: Annotated[int, Query(ge=1)] = MAX_SHOWN_SIDE
    ) -> Response:
        path, side = Path(labels.path(name)), min(side, MAX_SHOWN_SIDE)
        picture_size(path)  # It refuses formats and sizes that must not be decoded.
        headers = {"ETag": f'"{path.stat().st_mtime_ns}"', "Cache-Control": "private, no-cache"}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        try:
            with Image.open(path) as image:
                image.draft(None, (side, side))  # A JPEG decodes much faster at a smaller size.
                response = as_preview(Image.fromarray(to_pixels(image)), side)
        except (OSError, ValueError) as error:
            raise InputError(f"{path}: the image cannot be read ({error})") from error
        response.headers.update(headers)
        return response

    return router


def label_routes(labels: Labels) -> APIRouter:
    router = APIRouter(prefix="/v1/folder", include_in_schema=False)

    @router.get("/labels")
    def read(name: str) -> Response:
        return as_json(labels.get(name))

    @router.put("/labels")
    async def save(request: Request, name: str) -> Response:
        try:
            edited = decoder(ImageLabels)(await request.body())
            return as_json(await run_in_threadpool(labels.put, name, edited))
        except ConflictError:
            return as_json({"detail": f"{name} has changed since it was read"}, 409)
        except BAD_JSON as error:
            raise InputError(json_fault(error)) from error

    @router.get("/names")
    def names() -> Response:
        return as_json(labels.names())

    @router.post("/names")
    def change_names(change: NameChange) -> Response:
        kind = int(change.kind == "predicates")
        labels.change_names(kind, change.add, change.remove, change.listed_only)
        return names()

    return router


def model_routes(labels: Labels, teacher: Teacher, worker: Worker) -> APIRouter:
    router = APIRouter(prefix="/v1/folder", include_in_schema=False)

    @router.get("/draft")
    async def draft(name: str) -> Response:
        with worker.place():
            return as_json(await worker.run(_draft, teacher.model, labels, name))

    @router.get("/lesson")
    def lesson() -> Response:
        return as_json(teacher.status())

    @router.post("/lesson")
    def teach() -> Response:
        teacher.start()
        return lesson()

    @router.delete("/lesson")
    def stop() -> Response:
        teacher.stop()
        return lesson()

    return router
