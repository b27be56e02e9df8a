"""Times reading synthetic annotations of Visual Genome's size, and measures the memory.

Each figure comes from a fresh process. The memory figures need Linux.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import h5py
import msgspec
import numpy as np

from mmsgg import formats
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary, write_annotations

IMAGES, BOXES, RELATIONS = 108_000, 1_100_000, 600_000
NAMES = Vocabulary(
    tuple(f"class {i}" for i in range(150)), tuple(f"predicate {i}" for i in range(50))
)


def _arrays(scale: float) -> dict[str, np.ndarray]:
    """Random labels, in the arrays of VG150's HDF5 file."""
    rng, images = np.random.default_rng(0), int(IMAGES * scale)
    boxes = 2 + rng.poisson(BOXES / IMAGES - 2, images)
    relations = 1 + rng.poisson(RELATIONS / IMAGES - 1, images)
    first = boxes.cumsum() - boxes
    ends = rng.integers(np.repeat(boxes, relations)[:, None], size=(relations.sum(), 2))
    return {
        "split": np.zeros(images),
        "img_to_first_box": first,
        "img_to_last_box": boxes.cumsum() - 1,
        "img_to_first_rel": relations.cumsum() - relations,
        "img_to_last_rel": relations.cumsum() - 1,
        "labels": rng.integers(1, 151, (boxes.sum(), 1)),
        "boxes_1024": rng.integers(150, 300, (boxes.sum(), 4)),
        "relationships": ends + np.repeat(first, relations)[:, None],
        "predicates": rng.integers(1, 51, (relations.sum(), 1)),
    }


def _graphs(arrays: dict[str, np.ndarray]) -> Iterator[SceneGraph]:
    for i, first in enumerate(arrays["img_to_first_box"].tolist()):
        boxes = slice(first, arrays["img_to_last_box"][i] + 1)
        edges = slice(arrays["img_to_first_rel"][i], arrays["img_to_last_rel"][i] + 1)
        things = np.hstack([arrays["labels"][boxes] - 1, arrays["boxes_1024"][boxes]])
        rows = np.hstack([arrays["relationships"][edges] - first, arrays["predicates"][edges] - 1])
        yield SceneGraph(
            file_name=f"{i}.jpg",
            entities=[
                Entity(NAMES.entities[c], (x, y, x + w, y + h)) for c, x, y, w, h in things.tolist()
            ],
            relations=[Relation(s, o, NAMES.predicates[p]) for s, o, p in rows.tolist()],
        )


def _write(root: Path, scale: float) -> None:
    arrays = _arrays(scale)
    write_annotations(root / "json/train.json", NAMES, _graphs(arrays))
    write_annotations(root / "json/val.json", NAMES, [])
    (root / "vg150").mkdir()
    with h5py.File(root / "vg150/VG-SGG.h5", "w") as file:
        file.update({name: values.astype(np.int32) for name, values in arrays.items()})
    listed = [
        {"image_id": 5000 + i, "width": 800, "height": 600} for i in range(len(arrays["split"]))
    ]
    lists = {"idx_to_label": NAMES.entities, "idx_to_predicate": NAMES.predicates}
    dicts = {key: dict(enumerate(names, 1)) for key, names in lists.items()}
    (root / "vg150/image_data.json").write_text(json.dumps(listed))
    (root / "vg150/VG-SGG-dicts.json").write_text(json.dumps(dicts))


def _write_site_files(folder: Path, scale: float) -> None:
    """Visual Genome's relationships.json and objects.json, with about as many objects, relations
    and distinct names as the site's. Each is written one image at a time."""
    rng, images = np.random.default_rng(0), int(IMAGES * scale)
    folder.mkdir()
    names = "relationships", "objects"
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.json").open("wb")) for name in names}
        for image in range(images):
            rows = np.c_[rng.zipf(1.25, 23) % 80_000, rng.integers(1, 400, (23, 4))].tolist()
            things = [
                {"object_id": 23 * image + i, "names": [f"class {c}"], "synsets": [f"class.n.{c}"]}
                | {"x": x, "y": y, "w": w, "h": h}
                for i, (c, x, y, w, h) in enumerate(rows)
            ]
            rows = np.c_[rng.zipf(1.3, 21) % 40_000, rng.integers(23, size=(21, 2))].tolist()
            relations = [
                {"relationship_id": 21 * image + i, "predicate": f"predicate {p}", "synsets": []}
                | {"subject": things[s], "object": things[o]}
                for i, (p, s, o) in enumerate(rows)
            ]
            for name, parts in zip(names, (relations, things), strict=True):
                record = msgspec.json.encode({"image_id": image, name: parts})
                files[name].write((b"," if image else b"[") + record + b"]" * (image == images - 1))


def _megabytes(file: str, field: str) -> int:
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) // 1024


def _measure_reading(folder: Path) -> None:
    start = time.process_time()
    filters = formats.Filters(drop_empty_boxes=True, drop_unrelated_images=True)
    read = formats.read(folder, None if folder.name == "site" else "train", filters=filters)
    seconds, peak = time.process_time() - start, _megabytes("status", "VmHWM")
    counts = f"{len(read):,} images and {read.predicate_counts().sum():,} relations"
    print(f"{folder.name}: {counts} in {seconds:.1f} CPU s, peak {peak} MB")


def _own_memory(batch: list) -> int:
    return _megabytes("smaps_rollup", "Private_Dirty")


def _measure_workers(folder: Path) -> None:
    from torch.utils.data import DataLoader

    from mmsgg.datasets import SceneGraphDataset, SeededSampler

    (folder / "images").mkdir()
    dataset = SceneGraphDataset(folder, "train")
    for index in range(len(dataset)):
        (folder / f"images/{index}.jpg").touch()
    start = time.process_time()
    SceneGraphDataset(folder, "train", [{"type": "LoadPicture"}])
    print(f"dataset, with every picture looked for: {time.process_time() - start:.1f} CPU s")
    sampler = SeededSampler(dataset, seed=0)
    sizes = list(DataLoader(dataset, 200, sampler=sampler, num_workers=2, collate_fn=_own_memory))
    print(f"a worker's own memory: {sizes[0]} MB at first, {sizes[-1]} MB after an epoch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="times Visual Genome's size")
    parser.add_argument("--workers", action="store_true", help="also build a dataset and run it")
    parser.add_argument("--site", action="store_true", help="also Visual Genome's raw files")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        job, folder = args.child
        {"read": _measure_reading, "workers": _measure_workers}[job](Path(folder))
        return
    with tempfile.TemporaryDirectory() as root:
        _write(Path(root), args.scale)
        jobs = [("read", "json"), ("read", "vg150")] + [("workers", "json")] * args.workers
        if args.site:
            _write_site_files(Path(root, "site"), args.scale)
            jobs.append(("read", "site"))
        for job, name in jobs:
            subprocess.run([sys.executable, __file__, "--child", job, Path(root, name)], check=True)


if __name__ == "__main__":
    main()
