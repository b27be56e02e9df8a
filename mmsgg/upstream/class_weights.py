"""mmdet's DETR head keeps its class weights as a tensor, which makes torch warn at every step."""

from torch import Tensor, nn


def silence_class_weights(loss: nn.Module) -> None:
    """Stores the weights as the list that mmdet's cross entropy expects."""
    if isinstance(weights := getattr(loss, "class_weight", None), Tensor):
        loss.class_weight = weights.tolist()  # type: ignore[assignment]
