"""Being removed: import these from `base`."""

from mmsgg.models.adapters.base import TrainingAdapter as BoxAdapter
from mmsgg.models.adapters.base import true_corners

__all__ = ["BoxAdapter", "true_corners"]
