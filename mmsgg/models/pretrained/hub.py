"""Weights from the Hugging Face hub, or from a folder that holds the same files."""

from safetensors.torch import load_file
from torch import Tensor, nn

from mmsgg.hub import WEIGHTS, hub_file
from mmsgg.models.pretrained.loading import load_strictly
from mmsgg.registry import TASK_UTILS


def hub_weights(repo: str) -> dict[str, Tensor]:
    """The tensors of a hub model."""
    return load_file(hub_file(repo, WEIGHTS))


@TASK_UTILS.register_module()
class HubBackbone:
    """An ImageNet ResNet from timm, whose weights have mmdet's names."""

    def __init__(self, repo: str) -> None:
        self.repo = repo

    def load_into(self, model: nn.Module) -> None:
        weights = {k: v for k, v in hub_weights(self.repo).items() if not k.startswith("fc.")}
        load_strictly(model.get_submodule("detector.backbone"), weights, self.repo)
