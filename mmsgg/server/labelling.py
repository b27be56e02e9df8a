"""The routes behind the page's Label and Teach. They serve the page, and are no public API."""

from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from PIL import Image
from pydantic import BaseModel

from mmsgg.errors import InputError
from mmsgg.formats.json_files import decoder
from mmsgg.formats.pictures import picture_size, to_pixels
from mmsgg.graph import SceneGraph
from mmsgg.graph.files import BAD_JSON, json_fault
from mmsgg.inference.words.predicates import unfamiliar
from mmsgg.server.labels import ConflictError, ImageLabels, Labels
from mmsgg.server.predicting import MAX_SHOWN_SIDE, as_json, as_preview
from mmsgg.server.teaching import Teacher
from mmsgg.server.worker import Model, Worker

LONG_DRAFT = 30


class NameChange(BaseModel):
    kind: Literal["classes", "predicates"] = "classes"
    add: list[str] = []
    remove: list[str] = []
    listed_only: bool | None = None


def _words(own: tuple[str, ...], usable: list[str], only: bool) -> list[str] | None:
    """The classes or the predicates to ask a model for, or None for its own."""
    if only:
        return usable or None
    added = [name for name in usable if name not in own]
    return [*own, *added] if added else None


def _draft(model: Model, labels: Labels, name: str, more: bool) -> SceneGraph:
    """The model's graph, in those of the folder's names that it can score."""
    names, own, capabilities = labels.names(), model.infer.vocabulary, model.infer.capabilities
    classes, predicates = ([word for word, _ in names[kind]] for kind in ("classes", "predicates"))
    if not capabilities.open_vocabulary:
        unknown = {*classes} - {*own.entities}, {*predicates} - {*own.predicates}
    elif predicates and (learnt := capabilities.learnt_predicates):
        unknown = set(), set(unfamiliar(tuple(predicates), own.predicates, learnt))
    else:
        unknown = set(), set()
    classes = [word for word in classes if word not in unknown[0]]
    predicates = [word for word in predicates if word not in unknown[1]]
    return model.remembering(
        Path(labels.path(name)),
        classes=_words(own.entities, classes, names["listed_only"]),
        predicates=_words(own.predicates, predicates, names["listed_only"]),
        top_k=LONG_DRAFT if more else None,
        tidy=True,
        all_entities=True,
    )[0]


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
    async def draft(name: str, more: bool = False) -> Response:
        with worker.place():
            return as_json(await worker.run(_draft, teacher.model, labels, name, more))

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
