"""Workarounds for mmcv, mmdet and MMEngine. Import this before any part of mmdet."""

from mmsgg.upstream.compiled_ops import install_placeholder, supply_find_loader
from mmsgg.upstream.opencv import require_opencv

require_opencv()
install_placeholder()
supply_find_loader()
