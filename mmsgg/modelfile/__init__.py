"""Model files: their header and limits, loading, and starting from one."""

import mmsgg.registry  # noqa: F401
