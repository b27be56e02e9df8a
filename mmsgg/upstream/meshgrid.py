"""mmdet's point generator calls `torch.meshgrid` without `indexing`, and torch warns of it."""

import warnings


def silence_meshgrid() -> None:
    """Hides that one warning. The default that mmdet relies on has not changed."""
    warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")
