"""mmcv-lite depends on the desktop build of OpenCV, which cannot load on a bare server."""

from importlib import import_module

from mmsgg.errors import InputError


def require_opencv() -> None:
    """Imports OpenCV, or says how to make it importable."""
    try:
        import_module("cv2")
    except ImportError as error:
        raise InputError(
            f"OpenCV cannot be loaded ({error}). On a server without libGL, run: "
            "pip uninstall -y opencv-python && pip install --force-reinstall --no-deps "
            "opencv-python-headless"
        ) from error
