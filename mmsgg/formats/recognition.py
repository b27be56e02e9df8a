"""Tells a data set's format by the content of its files, and which split each file holds."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mmsgg.errors import InputError
from mmsgg.formats import (
    coco,
    gqa,
    hoi,
    label_studio,
    openimages,
    own,
    psg,
    vg150,
    visual_genome,
    vrd,
    yolo,
)
from mmsgg.formats.base import SPLITS, SUBFOLDERS, WHOLE, Layout, Reader, candidates, split_named
from mmsgg.formats.outline import KINDS, Outline, outline

# The first that fits wins. RelTR's split files have the same names as ours. Otherwise ours is
# first, so that labels converted into their own folder are the ones used.
READERS = (
    *(coco.RELTR, own.OWN, vrd.VRD, vg150.VG150, psg.PSG, openimages.PYSGG, openimages.CSV),
    *(gqa.GQA, coco.SGG_BENCHMARK, visual_genome.RELATIONSHIPS, hoi.HICO_DET, hoi.V_COCO),
    *(hoi.V_COCO_ACTIONS, label_studio.EXPORT, coco.COCO, yolo.YOLO, visual_genome.OBJECTS),
    *(own.PREDICTIONS, hoi.PPDM, coco.RESULTS, label_studio.SHORT_EXPORT, psg.SGBENCH_RESULTS),
)
_SHOWN_FILES = 6
_CHOOSE = "name one of the files or, for `train` and `test`, which take a folder, move the other"


def _reader_of(path: Path) -> Reader | None:
    """The format that a file's content shows. Raises if the file is malformed."""
    seen = outline(path)
    return next((r for r in READERS if any(seen.has(*sign) for sign in r.signs)), None)


def _what_it_lacks(seen: Outline) -> str:
    """Says what a file is, and what it would need for the format that it comes closest to."""
    signs = [(reader, kind, keys) for reader in READERS for kind, keys in reader.signs if keys]
    # Words in text are no evidence of a JSON format, and JSON keys none of a table.
    is_json = seen.kind in ("object", "list", "lines")
    signs = [sign for sign in signs if (sign[1] in ("object", "list", "lines")) == is_json]

    def closeness(sign: tuple[Reader, str, str]) -> float:
        share = 1 - len(seen.lacks(sign[2])) / len(sign[2].split())
        return share - 0.2 * (sign[1] != seen.kind)

    reader, kind, keys = best = max(signs, key=closeness)
    if closeness(best) < 0.4:
        return str(seen)
    needs = f"also has {', '.join(seen.lacks(keys))}"
    if kind != seen.kind:
        needs = f"is {KINDS[kind]} with {', '.join(keys.split())}"
    return f"{seen}; the closest format is {reader.name}, which {needs}"


def _splits_by_name(reader: Reader, folder: Path, paths: list[Path]) -> dict[str, Path]:
    groups = defaultdict(list)
    for path in paths:
        place = "" if path.parent == folder else path.parent.name
        groups[split_named(place) or split_named(path.name) or WHOLE].append(path)
    if len(groups) > 1 and len(unnamed := groups.pop(WHOLE, [])) == 1:
        groups.setdefault("train", unnamed)
    return {s: _one_of(reader, folder, groups[s]) for s in (*SPLITS, WHOLE) if s in groups}


def _one_of(reader: Reader, folder: Path, paths: list[Path]) -> Path:
    """The file to read, among several for one split."""
    if usual := [folder / name for name in reader.usual if folder / name in paths]:
        return usual[0]
    # COCO's instances come with keypoints and panoptic files, and V-COCO's train with trainval.
    paths = [path for path in paths if path.name.startswith("instances")] or paths
    doubles = {path.with_name(path.name.replace("train", "trainval")) for path in paths}
    paths = [path for path in paths if "trainval" not in path.name or path not in doubles]
    if len(paths) > 1:
        raise InputError(
            f"{folder}: {paths[0].name} and {paths[1].name} are both {reader.name} labels, and "
            f"their names do not tell them apart as train, val and test; {_CHOOSE}"
        )
    return paths[0]


def _under_usual_names(folder: Path) -> tuple[Reader, list[Path]] | None:
    """Finds a data set without opening the other files of its folder, which may be vast."""
    for reader in READERS:
        if paths := [p for name in reader.usual for p in sorted(folder.glob(name)) if p.is_file()]:
            # A malformed file is left to its reader, which says what is wrong and where.
            with suppress(InputError):
                reader = _reader_of(paths[0]) or reader
            return reader, paths
    return None


def _by_content(folder: Path) -> tuple[Reader, list[Path]] | None:
    found: dict[int, list[Path]] = defaultdict(list)
    for path in _all_candidates(folder):
        with suppress(InputError):
            if reader := _reader_of(path):
                found[READERS.index(reader)].append(path)
    ranked = [(READERS[index], paths) for index, paths in sorted(found.items())]
    if len(rivals := [pair for pair in ranked if not pair[0].last_resort]) > 1:
        both = " and ".join(f"{paths[0].name} ({reader.name})" for reader, paths in rivals)
        raise InputError(f"{folder}: it has {both}; {_CHOOSE}")
    return next(iter(ranked), None)


def _all_candidates(folder: Path) -> Iterator[Path]:
    return (path for place in (".", *SUBFOLDERS) for path in candidates(folder / place))


def _files(reader: Reader, folder: Path, paths: list[Path]) -> dict[str, Path]:
    """Each split's file. A file beside `paths` may supply a split that they lack, and if it is
    malformed, passing it over would validate on a part of the training images instead."""
    files = _splits_by_name(reader, folder, paths)
    if WHOLE in files or len(files) == len(SPLITS):
        return files
    beside = [p for place in {path.parent for path in paths} for p in candidates(place)]
    missing = [p for p in beside if split_named(p.name) not in (None, *files)]
    return _splits_by_name(reader, folder, paths + [p for p in missing if _reader_of(p) is reader])


def _nothing_found(folder: Path) -> InputError:
    lines = []
    for path in _all_candidates(folder):
        try:
            lines.append(f"{path.relative_to(folder)} is {_what_it_lacks(outline(path))}")
        except InputError as error:
            lines.append(str(error))
    if lines[_SHOWN_FILES:]:
        lines[_SHOWN_FILES:] = [f"and {len(lines) - _SHOWN_FILES} more files"]
    below = (p for p in sorted(folder.glob("*/"))[:100] if _under_usual_names(p))
    lines += [f"{place} has one; name that folder" for place in list(below)[:_SHOWN_FILES]]
    lines = lines or ["it has no JSON, CSV, HDF5 or YOLO file"]
    return InputError(f"{folder}: no data set found: " + "\n  ".join(lines))


def _in_folder(folder: Path) -> tuple[Reader, Layout]:
    if found := _under_usual_names(folder) or _by_content(folder):
        reader, paths = found
        return reader, Layout(folder, _files(reader, folder, paths))
    if files := yolo.label_folders(folder):
        return yolo.YOLO, Layout(_above(folder, "labels"), files)
    raise _nothing_found(folder)


def _above(folder: Path, *names: str) -> Path:
    """The data set's folder, given one that may be its subfolder."""
    return folder.absolute().parent if folder.absolute().name in names else folder


def _as_file(path: Path) -> tuple[Reader, Layout]:
    """A file under a usual name is a part of its folder's data set, and any other stands alone."""
    for folder in dict.fromkeys((_above(path.parent, *SUBFOLDERS), path.parent)):
        if (found := _under_usual_names(folder)) and _is_part(path, folder, *found):
            return found[0], Layout(folder, _files(found[0], folder, found[1]))
    alone = Layout(_above(path.parent, *SUBFOLDERS, "labels"), {WHOLE: path})
    if reader := _reader_of(path) or (yolo.YOLO if yolo.is_labels(path) else None):
        return reader, alone if reader is not own.OWN else alone._replace(folder=path.parent)
    seen = outline(path)
    ours = seen.has("object", "images") or seen.has("object", "format_version")
    if ours and seen.lacks("annotations"):
        return own.OWN, alone  # Its reader says what each image lacks.
    cause = f"{path}: it is not labels in a format that mmsgg reads. It is {_what_it_lacks(seen)}"
    with suppress(InputError):
        reader, _ = _in_folder(alone.folder)
        cause += f". Its folder, {alone.folder}, has a data set ({reader.name}); name that"
    raise InputError(cause)


def _is_part(path: Path, folder: Path, reader: Reader, paths: list[Path]) -> bool:
    """Whether reading the folder reads this file, as a split or as its class names."""
    if reader is coco.RELTR and path.stem in SPLITS:
        return True
    if not any(map(path.samefile, paths)):
        return False
    if (its := _reader_of(path)) is not reader:
        return its is None
    with suppress(InputError):  # Of two rivals, the one that is named stands alone.
        return any(map(path.samefile, _splits_by_name(reader, folder, paths).values()))
    return False


def locate(path: Path, boxes_only: bool = False) -> tuple[Reader, Layout, dict[str, Path]]:
    """The format, the whole data set, and the files of those splits that `path` stands for."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder")
    if path.is_dir() or path.is_file():
        reader, layout = _in_folder(path) if path.is_dir() else _as_file(path)
    else:  # A pipe can be read only once.
        reader, layout = own.OWN, Layout(path.parent, {WHOLE: path})
    if reader is coco.COCO and WHOLE not in layout.files and coco.reltr_relations(layout.folder):
        reader = coco.RELTR
    stated = reader.split_files(layout)
    if path.is_dir() and WHOLE in stated:
        stated = {"train": stated[WHOLE]}
    if not (files := {split: stated[split] for split in (*SPLITS, WHOLE) if split in stated}):
        raise InputError(f"{path}: this {reader.name} data set has no labelled image")
    named = {split: file for split, file in files.items() if path.is_file() and file.samefile(path)}
    return reader, Layout(layout.folder, files, boxes_only), named or files
