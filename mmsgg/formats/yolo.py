"""YOLO's boxes and polygons: a text file for each image, in fractions of its size."""

import os
from collections.abc import Iterator
from functools import partial
from glob import escape
from pathlib import Path
from typing import Any

import msgspec

from mmsgg.errors import InputError
from mmsgg.formats import base, text_files
from mmsgg.formats.checks import from_fractions
from mmsgg.formats.outline import outline
from mmsgg.graph import Entity, SceneGraph, Vocabulary
from mmsgg.graph.annotations import MAX_FRACTION, PICTURE_SUFFIXES, Pictures

_SIGN = "yaml", "names"
_NAME_LISTS = ("classes.txt", "*.names", "labels/classes.txt")
_NOT_LABELS = {"classes", "readme", *base.SPLITS, "valid"}


class _Settings(msgspec.Struct):
    """Ultralytics' data.yaml. YAML reads the names `7` and `no` as text only when told to."""

    names: list[str] | dict[int, str] = []
    path: str = "."
    train: str | list[str] = ""
    val: str | list[str] = ""
    test: str | list[str] = ""
    kpt_shape: Any = None


def _settings(path: Path | None) -> _Settings:
    import yaml

    try:
        fields = yaml.load("".join(text_files.lines(path)), yaml.BaseLoader) if path else {}
        return msgspec.convert(fields, _Settings, strict=False)
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error


def _settings_file(layout: base.Layout, path: Path) -> Path | None:
    if path.is_file() and outline(path).has(*_SIGN):
        return path
    return base.find(layout.folder, "data.yaml", signs=[_SIGN])


def _is_label_file(name: str) -> bool:
    return name.endswith(".txt") and name.partition(".")[0].lower() not in _NOT_LABELS


def is_labels(path: Path) -> bool:
    """Whether a file, or the first label file that has text in a folder, has YOLO's rows."""
    for file in [path] if path.is_file() else sorted(path.glob("*.txt")):
        if _is_label_file(file.name):
            try:
                if words := next(filter(None, map(str.split, text_files.lines(file))), None):
                    return len([float(word) for word in words]) >= 5
            except ValueError:
                return False
    return False


def label_folders(folder: Path) -> dict[str, Path]:
    """The splits of a data set that has no data.yaml."""
    found = {}
    for place in *sorted(folder.glob("labels/*/")), *sorted(folder.glob("*/labels")):
        if split := base.split_named(place.relative_to(folder).as_posix()):
            found[split] = place
    unsplit = filter(is_labels, (folder / name for name in ("labels", "obj_train_data", ".")))
    if not found and (whole := next(unsplit, None)):
        return {base.WHOLE: whole}
    return found


def _split_files(layout: base.Layout) -> dict[str, Path]:
    path = next(iter(layout.files.values()))
    if path.is_dir() or not outline(path).has(*_SIGN):
        return layout.files
    settings = _settings(path)
    stated = {split: _places(path, settings, split) for split in base.SPLITS}
    # Roboflow states all three splits, whether or not they are there.
    files = {split: path for split, places in stated.items() if places}
    if not (files := files or label_folders(layout.folder)):
        raise InputError(f"{path}: it names classes, but no folder of images or labels is there")
    return files


def _places(path: Path, settings: _Settings, split: str) -> list[Path]:
    """The folders or lists of images that data.yaml states for a split, if they exist."""
    stated, found = getattr(settings, split), []
    for name in filter(None, [stated] if isinstance(stated, str) else stated):
        name = name.replace("\\", "/")
        # Roboflow's paths begin with a "../" that leads nowhere.
        tried = path.parent / name.removeprefix("../"), path.parent / settings.path / name
        found += [place for place in tried if os.path.exists(place)][:1]  # noqa: PTH110
    return found


def _twin(path: Path, old: str, new: str) -> Path:
    """The same path below `labels` as below `images`, or the reverse. Darknet has no twin."""
    parts = list(path.absolute().parts)
    if old in parts:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)


def _files_of(place: Path) -> list[Path]:
    """The images and label files that a folder, a list of images or one label file stands for."""
    if place.is_file() and place.stat().st_size and not is_labels(place):
        listed = filter(None, map(str.strip, text_files.lines(place)))
        return [(place.parent / name).absolute() for name in listed]
    folder, pattern = (
        (place, "**/*") if place.is_dir() else (place.parent, f"{escape(place.stem)}.*")
    )
    sides = {
        folder.absolute(),
        _twin(folder, "images", "labels"),
        _twin(folder, "labels", "images"),
    }
    return sorted(file for side in sides for file in side.glob(pattern) if file.name[0] != ".")


def _pairs(place: Path) -> Iterator[tuple[Path, Path | None]]:
    """Each image and its label file. An image without objects need not have one."""
    files = _files_of(place)
    images = [file for file in files if file.suffix.lower() in PICTURE_SUFFIXES]
    unused = {file for file in files if _is_label_file(file.name)}
    for image in images:
        tried = _twin(image, "images", "labels").with_suffix(".txt"), image.with_suffix(".txt")
        text = next(filter(Path.is_file, tried), None)
        unused -= {text}
        yield image, text
    yield from (
        (_twin(text, "labels", "images").with_suffix(".jpg"), text) for text in sorted(unused)
    )


def _entity(words: list[str], names: dict[int, str], keypoints: bool) -> Entity:
    index, *numbers = map(float, words)
    # An odd one at the end is a detector's confidence.
    numbers = numbers[:4] if keypoints or len(numbers) == 5 else numbers[: len(numbers) // 2 * 2]
    if len(numbers) < 4 or not all(abs(number) <= MAX_FRACTION for number in numbers):
        raise InputError("it must be a class id, and then a box or a polygon in fractions")
    label = (
        base.look_up(names, int(index) if index.is_integer() else index, "class") if names else ""
    )
    if len(numbers) > 4:
        return Entity(label, base.bounds(numbers[::2], numbers[1::2]), mask=[numbers])
    x, y, w, h = numbers
    return Entity(label, (x - w / 2, y - h / 2, x + w / 2, y + h / 2))


def _names(folder: Path, path: Path, settings: _Settings) -> dict[int, str]:
    names = settings.names
    if not names and (listing := base.find(folder, *_NAME_LISTS) or base.find(path, *_NAME_LISTS)):
        names = "".join(text_files.lines(listing)).rstrip().splitlines()
    numbered = sorted(names.items()) if isinstance(names, dict) else enumerate(names)
    return {index: name.strip() for index, name in numbered}


def _load(layout: base.Layout, split: str) -> base.Split:
    path, root = layout.files[split], layout.folder.absolute()
    settings_file = _settings_file(layout, path)
    settings = _settings(settings_file)
    names = _names(layout.folder, path if path.is_dir() else path.parent, settings)
    if not (names or layout.boxes_only):
        raise InputError(
            f"{path}: these YOLO labels have no class names; put data.yaml or classes.txt "
            f"in {layout.folder}"
        )

    def parse(pair: tuple[Path, Path | None]) -> SceneGraph:
        text, entities = pair[1], []
        for number, line in enumerate(text_files.lines(text) if text else (), 1):
            try:
                if words := line.split():
                    entities.append(_entity(words, names, bool(settings.kpt_shape)))
            except ValueError as error:
                raise InputError(f"{text}, line {number}: {error}") from error
        return SceneGraph(file_name=name(pair), entities=entities, relations=[])

    def name(pair: tuple[Path, Path | None]) -> str:
        return Path(os.path.relpath(pair[0], root)).as_posix().removeprefix("images/")

    places = _places(path, settings, split) if path == settings_file else [path]
    records = base.parse_each(path, (p for place in places for p in _pairs(place)), parse, name)
    vocabulary = Vocabulary(tuple(dict.fromkeys(names.values())) or ("",), ())
    pictures = Pictures(layout.folder / "images", layout.folder)
    finish = partial(from_fractions, pictures)
    return base.Split(path, vocabulary, records, pictures, finish, in_fractions=True)


YOLO = base.Reader("YOLO", _load, [_SIGN], split_files=_split_files, last_resort=True)
