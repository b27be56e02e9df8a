"""The built-in model. The package holds its trained part, and the hub its frozen detector."""

from safetensors.torch import load_file
from torch import Tensor

from mmsgg import hub
from mmsgg.models.layout import pretrained

NAME, FILE = pretrained.BUILT_IN, pretrained.BUILT_IN_FILE


def frozen_weights() -> dict[str, Tensor]:
    """The weights that the package's file leaves out, under the model's own names."""
    path = hub.hub_file(hub.OWL_VIT, hub.WEIGHTS, hub.COPY_THE_CACHE)
    return {f"detector.encoder.{k}": v for k, v in pretrained.image_part(load_file(path)).items()}
