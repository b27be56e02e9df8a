"""A prediction request: its image, which is the body or a form's file, and its options."""

from typing import Any

import msgspec
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from mmsgg.errors import InputError
from mmsgg.graph import Box
from mmsgg.graph.files import BAD_JSON
from mmsgg.inference.selection import MAX_TOP_K
from mmsgg.server.guard import MAX_BODY_BYTES

# An open-vocabulary model encodes each new name, while every other request waits.
MAX_NAMES = 2000
_LISTS = ("classes", "predicates", "boxes", "labels")
_HOW = " Repeat the parameter, separate names with commas, or give a JSON list."
_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"image": _FILE}, "required": ["image"]}
IMAGE_BODY = {
    "requestBody": {
        "required": True,
        "description": "An image file's bytes, or a form with that file and any of the parameters.",
        "content": {"image/*": {"schema": _FILE}, "multipart/form-data": {"schema": _FORM}},
    }
}


def _option(description: str, **limits: Any) -> Any:
    return Field(None, description=description, **limits)


class Options(BaseModel):
    """The parameters of a prediction. An unknown one is an error."""

    model_config = ConfigDict(extra="forbid")

    classes: list[str] | None = _option(f"Any words, or some of a closed model's classes.{_HOW}")
    predicates: list[str] | None = _option(f"Likewise, for predicates.{_HOW}")
    threshold: float | None = _option("Every relation that scores at least this.", ge=0, le=1)
    top_k: int | None = _option("The best K triplets, with no cut-off.", ge=1, le=MAX_TOP_K)
    tidy: bool | None = _option("Merge duplicates, and keep one predicate for each pair.")
    all_entities: bool | None = _option("Keep confident entities that have no relation, too.")
    masks: bool | None = _option("Give each entity a `mask`, as COCO RLE.")
    boxes: list[str] | None = _option(
        "Relate these boxes, in the upright image's pixels: `[[x1, y1, x2, y2], ...]`, or the "
        "parameter repeated with `x1,y1,x2,y2`."
    )
    labels: list[str] | None = _option(f"A class for each box. Default: the model chooses.{_HOW}")
    image_id: str | None = _option("The record's `image_id`. Default: a form's file name, or 0.")
    remember: bool | None = _option("Keep the network's output, for a call with other options.")
    taught: bool | None = _option("Use the model that the page has taught, if there is one.")

    @field_validator("classes", "predicates", "labels")
    @classmethod
    def _names(cls, values: list[str] | None) -> list[str] | None:
        if values and len(values) == 1:
            if values[0].startswith("["):
                values = _decoded(values[0], list[str], "a JSON list of names")
            else:
                values = [name.strip() for name in values[0].split(",") if name.strip()] or None
        if values and len(values) > MAX_NAMES:
            raise ValueError(f"it has {len(values):,} names, and the limit is {MAX_NAMES:,}")
        return values

    def arguments(self) -> dict[str, Any]:
        """The inferencer's keyword arguments, for one image."""
        given = self.model_dump(exclude={"image_id", "remember", "taught"}, exclude_none=True)
        if self.boxes is not None:
            given["boxes"] = [[box for text in self.boxes for box in _boxes(text)]]
        if self.labels is not None:
            given["labels"] = [self.labels]
        return given


def _decoded(text: str, shape: Any, what: str) -> Any:
    try:
        return msgspec.json.decode(text, type=shape)
    except BAD_JSON:
        raise InputError(f"{text[:80]!r} is not {what}") from None


def _boxes(text: str) -> list[Box]:
    rows = text if text.lstrip().startswith("[") else f"[{text}]"
    found = _decoded(rows, list[Box | float], "boxes, as in [[x1, y1, x2, y2], ...]")
    # Bare numbers are one box, and the inferencer counts them.
    return [found] if found and isinstance(found[0], float) else found


class _FormInMemory(MultiPartParser):
    """By default, a file of over a megabyte would go to the system's temporary folder."""

    spool_max_size = MAX_BODY_BYTES


async def read_upload(request: Request, options: Options) -> tuple[bytes, Options]:
    """The image's bytes, and the options with those of any form added."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        if not (image := await request.body()):
            raise InputError("the request has no image; send the file's bytes as the body")
        return image, options
    try:
        form = await _FormInMemory(request.headers, request.stream(), max_files=1).parse()
    except (MultiPartException, ValueError) as error:
        raise InputError(f"the form cannot be read: {error}") from error
    file = next((part for _, part in form.multi_items() if isinstance(part, UploadFile)), None)
    if file is None:
        raise InputError("the form has no file; add the image as its field `image`")
    # From the query as it was sent, since a name that was split once must not be split again.
    fields = {"image_id": file.filename} | _fields(request.query_params) | _fields(form)
    try:
        return await file.read(), Options.model_validate(fields)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from error


def _fields(form: FormData | Any) -> dict[str, Any]:
    texts = (name for name, part in form.items() if isinstance(part, str))
    return {name: form.getlist(name) if name in _LISTS else form[name] for name in texts}
