"""Runs the built-in model on a CPU without torch, as three stages.

The encoder turns an image into `Patches`, whatever the vocabulary, and is nearly all of the work.
The detector names the patches, and the last stage relates the entities.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import safe_open

from mmsgg.inference.backends import Capabilities, Prepared, Proposals, Request, Sizes
from mmsgg.inference.backends.onnx import OUTPUTS, stored_postprocessor, to_proposals
from mmsgg.inference.backends.stages import ENCODER, MODEL_FILE, Stage, stage_key
from mmsgg.inference.boxes import SCORE_COST, box_overlaps, corners
from mmsgg.inference.words.predicates import meanings
from mmsgg.inference.words.text import embed
from mmsgg.inference.words.vocabulary import own_rows
from mmsgg.modelfile.header import read_header

#: The detector's outputs for its queries and for the entities among them, and the last stage's.
QUERIES = "query_probabilities", "query_boxes", "query_features"
FOUND, RELATED = (*OUTPUTS[:3], "sources"), OUTPUTS[3:]
KEPT_IMAGES = 8
GPU_DRIVERS = "libcuda.so.1", "nvcuda.dll"


class Patches(NamedTuple):
    """One image's N patches. The fields are those of `mmsgg.models.layout.owl_vit.Patches`."""

    tokens: np.ndarray
    corners: np.ndarray
    embedded: np.ndarray
    shift: np.ndarray
    scale: np.ndarray

    def logits(self, names: np.ndarray) -> np.ndarray:
        """OWL-ViT's own logits [N, C] for the embeddings `names` [C, E]."""
        return (self.embedded @ names.T + self.shift) * self.scale


class BuiltInBackend:
    """Keeps the patches of the last few images, so that other words do not encode one again.

    Args:
        fast: unless it is False, the encoder runs in int8.
        encodes: False leaves the encoder out, for a caller who has stored patches.
    """

    batch_pixels = 1

    def __init__(self, fast: bool | None = None, encodes: bool = True) -> None:
        with safe_open(MODEL_FILE, "np") as file:
            self.header = read_header(MODEL_FILE, file.metadata())
            self.own_names = file.get_tensor("detector.encoder.names").astype(np.float32)
        model = self.header.config["model"]
        self.capabilities = Capabilities(
            given_boxes=model["detector"]["num_queries"],
            open_vocabulary=True,
            learnt_predicates=model["relation_head"]["prior"]["learnt"],
            calibrated=True,
        )
        self.postprocessor = stored_postprocessor(self.header)
        self.encoder_key = stage_key(ENCODER, int8 := fast is not False)
        if encodes:
            encode = partial(_encode, Stage(ENCODER, int8), model["data_preprocessor"])
            self._encode = lru_cache(KEPT_IMAGES)(encode)
        self.detector, self.relations = Stage("detector"), Stage("relations")

    def __call__(self, images: Sequence[Prepared], request: Request) -> Iterator[Proposals]:
        for image in images:
            yield self.propose(self.encode(image), image.sizes, request, image.boxes, image.labels)

    def encode(self, image: Prepared) -> Patches:
        """All of the image's patches. They are shared between calls, and so read-only."""
        return self._encode(image.pixels.tobytes(), image.pixels.shape)

    def compact(self, patches: Patches, count: int = 128) -> Patches:
        """For storing: the `count` patches that best match any default name, mostly in float16."""
        kept = np.sort(np.argsort(-patches.logits(self.own_names).max(1))[:count])
        small = Patches(*(each[kept].astype(np.float16) for each in patches))
        return small._replace(corners=patches.corners[kept])

    def names(self, classes: tuple[str, ...]) -> np.ndarray:
        """The classes' embeddings [C, E]."""
        rows = own_rows(classes, self.header.vocabulary.entities)
        names = self.own_names[rows]
        if len(new := np.flatnonzero(rows < 0)):
            names[new] = embed(tuple(classes[index] for index in new))
        return names

    def propose(
        self,
        patches: Patches,
        sizes: Sizes,
        request: Request,
        boxes: np.ndarray | None = None,
        labels: np.ndarray | None = None,
    ) -> Proposals:
        """An image's arrays from at least 128 of its patches, and any given boxes and labels."""
        words = request.vocabulary or self.header.vocabulary
        names = self.names(words.entities)
        arrays = {name: np.asarray(each, np.float32) for name, each in patches._asdict().items()}
        found = self.detector(**arrays, names=names)
        if boxes is not None:
            found = _as_given(found, boxes / np.tile(sizes.original[::-1], 2), labels)
        predicates = meanings(words.predicates, self.capabilities.learnt_predicates)._asdict()
        if len(found["boxes"]):
            found |= self.relations(**found, **predicates, names=names)
        else:  # ONNX Runtime would divide by zero.
            empty = np.zeros((0, 2), int), np.zeros((0, len(words.predicates))), np.zeros(0)
            found |= dict(zip(RELATED, empty, strict=True))
        proposals = to_proposals(found, sizes)
        if boxes is not None:
            proposals.entities = proposals.entities.having(bboxes=boxes.astype(np.float32))
        return proposals


def _encode(encoder: Stage, settings: dict, pixels: bytes, shape: tuple[int, ...]) -> Patches:
    mean, std = (np.array(settings[name], np.float32)[:, None, None] for name in ("mean", "std"))
    patches = Patches(
        **encoder(image=(np.frombuffer(pixels, np.uint8).reshape(shape) - mean) / std)
    )
    for each in patches:
        each.flags.writeable = False
    return patches


def _as_given(
    found: dict[str, np.ndarray], given: np.ndarray, labels: np.ndarray | None
) -> dict[str, np.ndarray]:
    """The entities at the `given` corners [M, 4], matched to queries as `Adapter.given_cost` has
    it. Each takes its query's features and, without `labels`, its classes."""
    from scipy.optimize import linear_sum_assignment

    (probabilities, boxes, features), count = (found[name] for name in QUERIES), len(given)
    overlaps = box_overlaps(np.r_[given, corners(boxes)])[:count, count:]
    scores = probabilities.max(1) if labels is None else probabilities.T[labels.astype(int)]
    match = linear_sum_assignment(overlaps + SCORE_COST * scores, maximize=True)[1]
    classes = np.arange(probabilities.shape[1])
    chosen = probabilities[match] if labels is None else labels[:, None] == classes
    extents = np.c_[(given[:, :2] + given[:, 2:]) / 2, given[:, 2:] - given[:, :2]]
    arrays = chosen.astype(np.float32), extents.astype(np.float32), features[match], match
    return dict(zip(FOUND, arrays, strict=True))


def is_cpu(device: Any) -> bool:
    """Whether `device` means the CPU. None does unless torch has a GPU, which torch is asked only
    where there is a driver and it was built for one."""
    if device is not None:
        return str(device) == "cpu"
    has_driver = Path("/dev/kfd").exists()  # AMD's.
    for name in GPU_DRIVERS:
        with suppress(OSError):
            has_driver |= bool(ctypes.CDLL(name))
    spec = find_spec("torch") if has_driver else None
    built_for_gpu = spec and any(Path(str(spec.origin)).parent.glob("lib/*c10_[ch][ui]*"))
    return not (built_for_gpu and import_module("torch").cuda.is_available())
