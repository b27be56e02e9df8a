"""Entry points for Python: configs, training, testing and inference."""

import mmsgg.registry  # noqa: F401
