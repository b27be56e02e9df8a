"""Writes any data set in our own format, for Label Studio, or for graph tools."""

import filecmp
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from hashlib import blake2b
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from mmsgg.errors import InputError
from mmsgg.formats import label_studio
from mmsgg.formats.checks import check_picture_size, missing_picture
from mmsgg.formats.pictures import picture_size
from mmsgg.graph import Annotations, SceneGraph, exports, write_annotations
from mmsgg.graph.files import replacing

GRAPH_FILES = {"graphml": [exports.GRAPHML], "database": list(exports.DATABASE)}


def _place(picture: Path, name: str, images: Path, link: bool) -> str:
    """Puts an image under `images`, never over another one, and returns its name there."""
    wanted = PurePosixPath(name)
    if Path(name).is_absolute() or ".." in wanted.parts:
        wanted = PurePosixPath(wanted.name)
    place, mark = wanted, os.fsencode(picture.resolve())
    while (target := images / place).exists():
        if target.samefile(picture) or filecmp.cmp(target, picture, shallow=False):
            return str(place)
        # Not a counter: with a 0001.jpg from every video, each would be compared with all before.
        mark = blake2b(mark, digest_size=4).digest()
        place = wanted.with_stem(f"{wanted.stem}-{mark.hex()}")
    if link:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(picture.resolve())
    else:
        with replacing(target) as partial:
            shutil.copyfile(picture, partial)
    return str(place)


def _checked(annotations: Annotations) -> Iterator[tuple[SceneGraph, str | None]]:
    """Each record, and its image's path if the image is there."""
    for graph in annotations:
        sized = graph.width or graph.height or any(entity.mask for entity in graph.entities)
        if (picture := annotations.pictures.find(graph.file_name)) and sized:
            check_picture_size(annotations, graph, *picture_size(picture))
        yield graph, picture


def _as_labels(annotations: Annotations, images: Path | None, link: bool) -> Iterator[SceneGraph]:
    """The records without what marks a prediction, and with their images put under `images`."""
    found = _checked(annotations) if images else ((graph, None) for graph in annotations)
    for graph, picture in found:
        if images and picture and graph.file_name:
            name = _place(Path(picture), graph.file_name, images, link)
            if name != graph.file_name and graph.image_id is None:
                graph.image_id = graph.file_name
            graph.file_name = name
        for entity in graph.entities:
            entity.score = None
        for relation in graph.relations:
            relation.score = None
        graph.segments, graph.task, graph.cut = None, None, False
        yield graph


def _is_file(out: Path) -> bool:
    return out.name.endswith((".json", ".json.gz"))


def _split_files(parts: Mapping[str, Annotations], out: Path) -> list[Path]:
    if _is_file(out) and len(parts) > 1:
        raise InputError(f"{out}: a file holds one split; choose one of {', '.join(parts)}")
    return [out if _is_file(out) else out / f"{split}.json" for split in parts]


@contextmanager
def _all_or_none(files: list[Path]) -> Iterator[list[Path]]:
    """Yields a path to write for each new file. A folder with only its first split would look
    complete."""
    for path in files:
        if path.exists():
            raise InputError(f"{path}: it exists already; remove it or choose another --out")
    with ExitStack() as pending:
        yield [pending.enter_context(replacing(path)) for path in files]


def convert(parts: Mapping[str, Annotations], out: Path, pictures: str = "copy") -> list[Path]:
    """Writes splits as the folder `out`, or one split as the file `out`, and lists the files.

    `pictures` is "copy", "link" or "skip"; a lone file gets none.
    """
    files = _split_files(parts, out)
    images = None if _is_file(out) or pictures == "skip" else out / "images"
    with _all_or_none(files) as partials:
        for partial, annotations in zip(partials, parts.values(), strict=True):
            graphs = _as_labels(annotations, images, pictures == "link")
            write_annotations(partial, annotations.vocabulary, graphs)
    return files


def _for_label_studio(annotations: Annotations, by_path: bool) -> Iterator[SceneGraph]:
    for graph, picture in _checked(annotations):
        if not picture and (by_path or not (graph.width and graph.height)):
            cause = missing_picture(annotations.pictures, graph.file_name)
            raise InputError(f"{annotations.path}: image {graph.key!r}: {cause}")
        if picture:
            graph.width, graph.height = picture_size(picture)
        graph.image_id, graph.file_name = graph.key, picture if by_path else graph.file_name
        yield graph


def to_label_studio(parts: Mapping[str, Annotations], out: Path, url: str | None) -> list[Path]:
    """Writes each split's tasks, and the labelling config beside them."""
    config = (
        out.with_name(f"{out.name.partition('.')[0]}.xml") if _is_file(out) else out / "config.xml"
    )
    files = [*_split_files(parts, out), config]
    with _all_or_none(files) as partials:
        for partial, annotations in zip(partials, parts.values(), strict=False):
            label_studio.write_tasks(partial, _for_label_studio(annotations, not url), url)
        partials[-1].write_text(label_studio.labelling_config(annotations.vocabulary), "utf-8")
    return files


def to_graph_files(parts: Mapping[str, Annotations], out: Path, kind: str) -> list[Path]:
    """Writes one of `GRAPH_FILES` in the folder `out`. Splits may repeat each other's image ids,
    so each of several gets a subfolder."""
    if _is_file(out) or out.suffix in (".graphml", ".csv"):
        raise InputError(f"{out}: --out is the folder for {' and '.join(GRAPH_FILES[kind])}")
    places = [split if len(parts) > 1 else "." for split in parts]
    names = [Path(place, name) for place in places for name in GRAPH_FILES[kind]]
    with _all_or_none([out / n for n in names]) as partials, TemporaryDirectory(dir=out) as stage:
        for place, annotations in zip(places, parts.values(), strict=True):
            Path(stage, place).mkdir(exist_ok=True)
            with exports.graph_writer(Path(stage, place), GRAPH_FILES[kind]) as write:
                for graph in annotations:
                    write(graph)
            if not len(annotations):
                raise InputError(f"{annotations.path}: it has no images")
        for name, partial in zip(names, partials, strict=True):
            (stage / name).replace(partial)
    return [out / name for name in names]
