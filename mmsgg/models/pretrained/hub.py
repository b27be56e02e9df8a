"""Weights from the Hugging Face hub, or from a folder that holds the same files."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from mmsgg.errors import DownloadError, InputError
from mmsgg.models.pretrained.loading import load_strictly
from mmsgg.registry import TASK_UTILS

OFFLINE = (
    "Without a network, copy the model's files into a folder and pass "
    "--cfg-options model.pretrained.repo=FOLDER"
)


def hub_file(repo: str, name: str, revision: str | None = None, advice: str = OFFLINE) -> Path:
    """The file `name` of a hub model, downloaded on first use, or of the local folder `repo`."""
    if Path(repo).is_dir():
        if not Path(repo, name).is_file():
            raise InputError(f"{repo}: the model's folder has no {name}")
        return Path(repo, name)
    try:
        return Path(hf_hub_download(repo, name, revision=revision))
    except (OSError, ValueError) as error:
        raise DownloadError(
            f"cannot fetch {name} of {repo} from huggingface.co ({str(error).splitlines()[0]}). "
            + advice
        ) from error


def hub_weights(repo: str) -> dict[str, Tensor]:
    """The tensors of a hub model."""
    return load_file(hub_file(repo, "model.safetensors"))


@TASK_UTILS.register_module()
class HubBackbone:
    """An ImageNet ResNet from timm, whose weights have mmdet's names."""

    def __init__(self, repo: str) -> None:
        self.repo = repo

    def load_into(self, model: nn.Module) -> None:
        weights = {k: v for k, v in hub_weights(self.repo).items() if not k.startswith("fc.")}
        load_strictly(model.get_submodule("detector.backbone"), weights, self.repo)
