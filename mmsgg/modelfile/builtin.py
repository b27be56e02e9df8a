"""The built-in model. The package holds its trained part, and the hub its frozen detector."""

import hashlib
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.models.layout.pretrained import picture_part
from mmsgg.models.pretrained.hub import hub_file

#: Names the built-in model wherever a model file is asked for.
NAME = "built-in"
FILE = Path(__file__).resolve().parents[1] / "builtin" / "model.safetensors"

REPO = "google/owlvit-base-patch32"
# Once the hub's client has this revision, it does not go to the network again.
REVISION = "cbc355fb364588351c5d51c7f74465e8e7ec6f72"
SHA256 = "4dbe0399f0b7d7c8dddf1535a98769cc30743bebc877aea681998c8d984ce52b"
OFFLINE = (
    "The built-in model downloads this file (613 MB) once. Without a network, run it on another "
    "machine first, and copy that machine's ~/.cache/huggingface to this one"
)


def frozen_weights() -> dict[str, Tensor]:
    """The weights that the package's file leaves out, under the model's own names."""
    path = hub_file(REPO, "model.safetensors", REVISION, OFFLINE)
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != SHA256:
            raise InputError(
                f"the download {path.resolve()} fails its checksum. Delete it, and run again"
            )
    return {f"detector.encoder.{k}": v for k, v in picture_part(load_file(path)).items()}
