"""What `build_builtin.py` trains the built-in model with."""

import mmsgg.registry  # noqa: F401  Before any import of mmdet.
