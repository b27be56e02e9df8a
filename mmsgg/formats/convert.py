"""Writes any data set in our own format."""

import filecmp
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from hashlib import blake2b
from pathlib import Path, PurePosixPath

from mmsgg.errors import InputError
from mmsgg.graph import Annotations, SceneGraph, write_annotations
from mmsgg.graph.files import replacing


def _place(picture: Path, name: str, images: Path, link: bool) -> str:
    """Puts a picture under `images`, never over another one, and returns its name there."""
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


def _with_pictures(annotations: Annotations, images: Path, link: bool) -> Iterator[SceneGraph]:
    for graph in annotations:
        if graph.file_name and (picture := annotations.pictures.find(graph.file_name)):
            name = _place(Path(picture), graph.file_name, images, link)
            if name != graph.file_name and graph.image_id is None:
                graph.image_id = graph.file_name
            graph.file_name = name
        yield graph


def convert(parts: Mapping[str, Annotations], out: Path, pictures: str = "copy") -> list[Path]:
    """Writes splits as the folder `out`, or one split as the file `out`, and lists the files.

    `pictures` is "copy", "link" or "skip"; a lone file gets none.
    """
    lone = out.name.endswith((".json", ".json.gz"))
    if lone and len(parts) > 1:
        raise InputError(f"{out}: a file holds one split; choose one of {', '.join(parts)}")
    files = [out if lone else out / f"{split}.json" for split in parts]
    for path in files:
        if path.exists():
            raise InputError(f"{path}: it exists already; remove it or choose another --out")
    # All or none: a folder with only its first split would look complete.
    with ExitStack() as pending:
        for path, annotations in zip(files, parts.values(), strict=True):
            graphs = iter(annotations)
            if not lone and pictures != "skip":
                graphs = _with_pictures(annotations, out / "images", pictures == "link")
            partial = pending.enter_context(replacing(path))
            write_annotations(partial, annotations.vocabulary, graphs)
    return files
