"""From images to records. Nothing here imports torch, apart from its backend."""

import mmsgg.registry  # noqa: F401
