"""Whole experiments: the demo, ablations and sweeps."""

import mmsgg.registry  # noqa: F401
