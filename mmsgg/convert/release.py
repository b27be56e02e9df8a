"""Finds and reads a released checkpoint, without running anything in them."""

import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from torch import Tensor

from mmsgg.errors import InputError
from mmsgg.modelfile import limits
from mmsgg.models.pretrained.converter import Release
from mmsgg.upstream.pickles import load_pickle

CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt")
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
MAX_UNPACKED_BYTES = 16 << 30


@contextmanager
def open_release(path: Path) -> Iterator[Release]:
    """Reads a checkpoint, or the latest one in a folder or an archive."""
    if not path.exists():
        raise InputError(f"{path}: no such checkpoint")
    if path.is_dir():
        yield _read_latest(path, path)
    elif path.name.lower().endswith(ARCHIVE_SUFFIXES):
        with TemporaryDirectory() as temporary:
            # One level down, so that no side file is looked for outside the archive.
            _unpack(path, folder := Path(temporary, "unpacked"))
            yield _read_latest(folder, path)
    else:
        yield _read(path, str(path))


def _unpack(archive: Path, folder: Path) -> None:
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                _check_size(sum(entry.file_size for entry in zipped.infolist()))
                zipped.extractall(folder)
        else:
            with tarfile.open(archive) as tar:
                files = [entry for entry in tar if entry.isfile()]
                _check_size(sum(entry.size for entry in files))
                tar.extractall(folder, files, filter="data")
    except Exception as error:  # Both modules pass on the errors of each of their decompressors.
        cause = str(error).splitlines()[0].rstrip(":")
        raise InputError(f"{archive} cannot be unpacked: {cause}") from error


def _check_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(f"it holds {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}")


def _read_latest(folder: Path, given: Path) -> Release:
    """Of one run's checkpoints, the authors' loaders take the highest epoch or step."""
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in CHECKPOINT_SUFFIXES and not path.name.startswith(".")
    ]
    if not found:
        raise InputError(f"{given} holds no file that ends in {', '.join(CHECKPOINT_SUFFIXES)}")
    numbered = [path for path in found if re.search(r"\d", path.name)] or found
    if len({(path.parent, re.sub(r"\d+", "0", path.name)) for path in numbered}) > 1:
        names = ", ".join(str(path.relative_to(folder)) for path in found)
        raise InputError(f"{given} holds several models; give the path of one: {names}")
    latest = max(numbered, key=lambda path: list(map(int, re.findall(r"\d+", path.name))))
    return _read(latest, str(given / latest.relative_to(folder)))


def _read(path: Path, name: str) -> Release:
    try:
        _check_kind(path)
        content = load_pickle(path, with_logs=True)
        stored = content.get("model", content.get("state_dict", content))
        weights = msgspec.convert(stored, dict[str, Tensor])
    except msgspec.ValidationError as error:
        raise InputError(f"{name} holds no model's weights") from error
    except InputError as error:
        raise InputError(str(error).replace(str(path), name)) from error
    if "header" in content:
        raise InputError(f"{name} was saved by mmsgg, and needs no converting")
    # DistributedDataParallel puts this before every name.
    weights = {key.removeprefix("module."): tensor for key, tensor in weights.items()}
    return Release(path, name, content, weights)


def _check_kind(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(b"PK"):
        limits.check_archive(path)
    elif start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise InputError(f"{path} is a web page, not a checkpoint; download it in a browser")
    elif path.suffix.lower() == ".safetensors":
        raise InputError(f"{path} is no PyTorch checkpoint; a model file needs no converting")
