"""The routes that take an image: its graph, its drawing, and what the page needs to show them."""

import io
import time
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request, Response
from PIL import Image
from pydantic import BaseModel, Field

from mmsgg.errors import InputError
from mmsgg.graph import SceneGraph
from mmsgg.inference.inputs import Source
from mmsgg.inference.prediction import Prediction
from mmsgg.server.options import IMAGE_BODY, Options, read_upload
from mmsgg.server.worker import Model, Worker
from mmsgg.visualization.layout import lay_out

# The longer side of an image that the page is sent.
MAX_SHOWN_SIDE = 6000
MAX_DIAGRAM_EDGES = 30
(_RECORD,), SCHEMAS = msgspec.json.schema_components(
    [SceneGraph], ref_template="#/components/schemas/{name}"
)
_REFUSALS: dict[int | str, dict[str, Any]] = {
    413: {"description": "The request is too large."},
    422: {"description": "The image or an option is faulty. `detail` gives the cause."},
    503: {"description": "The queue is full. Try again after `Retry-After` seconds."},
}

_Side = Annotated[float, Field(ge=1, le=10_000)]


class Diagram(BaseModel):
    """Each node's and each edge label's width and height, as the page has measured them."""

    nodes: list[tuple[_Side, _Side]] = Field(min_length=1, max_length=3 * MAX_DIAGRAM_EDGES)
    edges: list[tuple[int, int]] = Field(max_length=MAX_DIAGRAM_EDGES)
    labels: list[tuple[_Side, _Side]]


def as_json(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def as_image(image: Image.Image, kind: str, **options: Any) -> Response:
    image.save(file := io.BytesIO(), kind, **options)
    return Response(file.getvalue(), media_type=f"image/{kind}")


def as_preview(image: Image.Image, side: int = MAX_SHOWN_SIDE) -> Response:
    """The pixels that the model sees. A browser shows no TIFF, and turns some files otherwise."""
    image.thumbnail((side, side))
    return as_image(image, "jpeg", quality=92, subsampling=0)


def _predict(model: Model, image: bytes, options: Options) -> Prediction:
    infer = model.remembering if options.remember else model.infer
    (graph,) = infer(image, **options.arguments())
    if options.image_id:
        graph.image_id = options.image_id
    return graph


def _timed(job: Callable[..., Response], *arguments: Any) -> Response:
    start = time.perf_counter()
    response = job(*arguments)
    response.headers["Server-Timing"] = f"model;dur={1000 * (time.perf_counter() - start):.1f}"
    return response


def _answers(description: str, kind: str, schema: dict) -> dict[str, Any]:
    answer = {"description": description, "content": {kind: {"schema": schema}}}
    responses = {200: answer} | _REFUSALS
    return {"response_class": Response, "responses": responses, "openapi_extra": IMAGE_BODY}


def routes(worker: Worker, choose: Callable[[bool], Model]) -> APIRouter:
    """`choose` gives the served model or, when asked to, the taught one."""
    router = APIRouter(prefix="/v1")

    async def queued(request: Request, options: Options, job: Callable[..., Response]) -> Response:
        with worker.place():
            upload = await read_upload(request, options)
            try:
                return await worker.run(_timed, job, *upload)
            except InputError as error:  # The inferencer counts its inputs, and here is only one.
                raise InputError(str(error).removeprefix("input 0: ")) from error

    def graph(image: bytes, options: Options) -> Prediction:
        return _predict(choose(bool(options.taught)), image, options)

    @router.post("/predict", **_answers("The record.", "application/json", _RECORD))
    async def predict(request: Request, options: Annotated[Options, Query()]) -> Response:
        """An image's scene graph, as `mmsgg predict --json` gives it."""
        return await queued(request, options, lambda *upload: as_json(graph(*upload)))

    @router.post("/draw", **_answers("The drawing.", "image/png", {"type": "string"}))
    async def draw(request: Request, options: Annotated[Options, Query()]) -> Response:
        """The image beside its graph. The parameters are those of `/v1/predict`."""
        return await queued(request, options, lambda *up: as_image(graph(*up).draw(), "png"))

    @router.post("/preview", include_in_schema=False)
    async def preview(request: Request) -> Response:
        def job(image: bytes, _: Options) -> Response:
            return as_preview(Image.fromarray(Source(0, image).read()))

        return await queued(request, Options(), job)

    @router.post("/layout", include_in_schema=False)
    def layout(diagram: Diagram) -> Response:
        ends = {end for edge in diagram.edges for end in edge}
        if ends - set(range(len(diagram.nodes))) or len(diagram.labels) != len(diagram.edges):
            raise InputError("each edge needs two of the nodes, and a label")
        placed = lay_out(diagram.nodes, diagram.edges, diagram.labels)
        content = vars(placed) | {"paths": [path.round(1) for path in placed.paths]}
        return as_json(msgspec.to_builtins(content, enc_hook=lambda array: array.tolist()))

    return router
