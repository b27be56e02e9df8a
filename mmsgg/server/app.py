"""Puts the routes, the page and the guard together."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect

from mmsgg import __version__
from mmsgg.errors import InputError
from mmsgg.server import labelling, predicting, searching
from mmsgg.server.guard import Guard, refusal
from mmsgg.server.teaching import Teacher
from mmsgg.server.worker import MAX_WAITING, Model, Worker

PAGE = Path(__file__).with_name("page")
# Not the system's table, which on Windows may call a module plain text.
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}


def create_app(
    model: Model, teacher: Teacher | None = None, token: str | None = None, queue: int = MAX_WAITING
) -> FastAPI:
    """The server of a loaded model. With a `teacher`, it serves that one's folder too."""
    # FastAPI's own pages of docs load their scripts from a network.
    app = FastAPI(title="mmsgg", version=__version__, docs_url=None, redoc_url=None)
    worker = Worker(queue)
    app.include_router(
        predicting.routes(worker, lambda taught: teacher.model if taught and teacher else model)
    )

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is ready."""
        return {"status": "ok"}

    @app.get("/v1/model")
    async def about() -> dict:
        """The model's name and words, and the folder that is being labelled, if any."""
        return model.summary() | {"folder": teacher and str(teacher.labels.folder)}

    if teacher:
        app.include_router(labelling.image_routes(teacher.labels))
        app.include_router(labelling.label_routes(teacher.labels))
        app.include_router(labelling.model_routes(teacher.labels, teacher, worker))
        app.include_router(searching.routes(teacher.labels.folder, model, worker))
    _add_page(app)
    app.add_middleware(Guard, token=token)
    for kind in InputError, RequestValidationError, OSError, ClientDisconnect:
        app.add_exception_handler(kind, _explain)
    app.openapi()["components"] = {"schemas": predicting.SCHEMAS}
    return app


def _add_page(app: FastAPI) -> None:
    files = {f"/page/{path.name}": path for path in PAGE.iterdir() if path.suffix in _TYPES}
    files |= {"/": PAGE / "index.html", "/docs": PAGE / "docs.html"}

    async def send(request: Request) -> Response:
        path = files[request.scope["path"]]
        headers = {"Cache-Control": "no-cache"}
        return Response(path.read_bytes(), media_type=_TYPES[path.suffix], headers=headers)

    for route in files:
        app.add_route(route, send, include_in_schema=False)


async def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        causes = (
            f"{'.'.join(map(str, each['loc'][-1:]))}: {each['msg']}" for each in error.errors()
        )
        return refusal(422, "; ".join(causes))
    # A full or read-only disk is no fault of the request, which the page will send again.
    return refusal(507 if isinstance(error, OSError) else 422, str(error))
