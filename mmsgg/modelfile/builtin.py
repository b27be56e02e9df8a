"""The built-in model. The package holds its trained part, and the hub its frozen detector."""

from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from mmsgg import hub
from mmsgg.models.layout.pretrained import picture_part

#: Names the built-in model wherever a model file is asked for.
NAME = "built-in"
FILE = Path(__file__).resolve().parents[1] / "builtin" / "model.safetensors"


def frozen_weights() -> dict[str, Tensor]:
    """The weights that the package's file leaves out, under the model's own names."""
    path = hub.hub_file(hub.OWL_VIT, hub.WEIGHTS, hub.COPY_THE_CACHE)
    return {f"detector.encoder.{k}": v for k, v in picture_part(load_file(path)).items()}
