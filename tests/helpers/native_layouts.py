"""Writes the same few scenes, with pictures, in the layout of every supported format.

Each `write_*(folder)` returns the folder. Every entity is a flat rectangle in its class's colour,
so a test can tell from the pixels whether a box is on its object.
"""

import csv
import json
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from mmsgg.formats import label_studio
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary, write_annotations

CLASSES = ("cup", "dog", "man", "sky")
PREDICATES = ("near", "on", "to the left of", "to the right of")
VOCABULARY = Vocabulary(CLASSES, PREDICATES)
COLOURS = {"cup": (250, 0, 0), "dog": (0, 250, 0), "man": (0, 0, 250), "sky": (250, 250, 0)}
WIDTH, HEIGHT = 128, 96
# In this order, because VG150 and GQA take the validation images from the front.
IDS = {"val": [1], "train": [2, 3, 4, 5, 6, 7], "test": [8, 9]}


def scene(number):
    """Three things in a row under the sky; one pair has two predicates."""
    labels = [CLASSES[(number + i) % 3] for i in range(3)]
    entities = [
        Entity(label, (4 + 40 * i, 30 + 2 * number, 34 + 40 * i, 70 + 2 * number))
        for i, label in enumerate(labels)
    ]
    relations = [
        Relation(0, 1, "near"),
        Relation(0, 1, "to the left of"),
        Relation(2, 1, "to the right of"),
        Relation(3, 2, "on"),
    ]
    return SceneGraph(
        image_id=number,
        file_name=f"{number}.jpg",
        width=WIDTH,
        height=HEIGHT,
        entities=[*entities, Entity("sky", (0, 0, 120, 20))],
        relations=relations,
    )


def scenes(*splits):
    return [scene(number) for split in splits for number in IDS[split]]


def paint(graph, path, colours=None):
    pixels = np.zeros((graph.height, graph.width, 3), np.uint8)
    for i, entity in enumerate(graph.entities):
        x1, y1, x2, y2 = map(int, entity.bbox)
        pixels[y1:y2, x1:x2] = colours[i] if colours else COLOURS[entity.label]
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=95, subsampling=0)


def dump(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def edit(path, change):
    value = json.loads(path.read_text())
    change(value)
    dump(path, value)


def _painted(folder, *splits):
    graphs = scenes(*splits)
    for graph in graphs:
        paint(graph, folder / graph.file_name)
    return graphs


def _rows(graph, first=0):
    return [[r.subject, r.object, PREDICATES.index(r.predicate) + first] for r in graph.relations]


def _xywh(entity):
    x1, y1, x2, y2 = entity.bbox
    return [x1, y1, x2 - x1, y2 - y1]


def write_own(folder, splits=tuple(IDS)):
    folder = Path(folder)
    for split in splits:
        write_annotations(folder / f"{split}.json", VOCABULARY, _painted(folder / "images", split))
    return folder


def write_vrd(folder):
    def end(entity):
        x1, y1, x2, y2 = entity.bbox
        return {"category": CLASSES.index(entity.label), "bbox": [y1, y2, x1, x2]}

    folder = Path(folder)
    dump(folder / "objects.json", CLASSES)
    dump(folder / "predicates.json", PREDICATES)
    for split in ("train", "test"):
        images = {
            g.file_name: [
                {"subject": end(g.entities[s]), "object": end(g.entities[o]), "predicate": p}
                for s, o, p in _rows(g)
            ]
            for g in _painted(folder / f"sg_{split}_images", split)
        }
        dump(folder / f"annotations_{split}.json", images)
    return folder


def write_vg150(folder):
    folder = Path(folder)
    graphs = _painted(folder / "VG_100K", *IDS)
    listed = [{"image_id": g.image_id, "width": g.width, "height": g.height} for g in graphs]
    listed.insert(3, {"image_id": 1592, "width": 1, "height": 1})
    dump(folder / "image_data.json", listed)
    names = {"idx_to_label": CLASSES, "idx_to_predicate": PREDICATES}
    dump(folder / "VG-SGG-dicts.json", {k: dict(enumerate(v, 1)) for k, v in names.items()})
    boxes = np.array([_xywh(e) for g in graphs for e in g.entities]) * (1024 // WIDTH)
    boxes[:, :2] += boxes[:, 2:] // 2
    first = 4 * np.arange(len(graphs))  # Every scene has four entities and four relations.
    rows = np.array([_rows(g, first=1) for g in graphs])
    arrays = {
        "split": [2 if g.image_id in IDS["test"] else 0 for g in graphs],
        "img_to_first_box": first,
        "img_to_last_box": first + 3,
        "img_to_first_rel": first,
        "img_to_last_rel": first + 3,
        "labels": [[CLASSES.index(e.label) + 1] for g in graphs for e in g.entities],
        "boxes_1024": boxes,
        "relationships": (rows[..., :2] + first[:, None, None]).reshape(-1, 2),
        "predicates": rows[..., 2].reshape(-1, 1),
    }
    with h5py.File(folder / "VG-SGG.h5", "w") as file:
        for name, values in arrays.items():
            file[name] = np.asarray(values, np.int32)
    return folder


def write_psg(folder):
    folder, data = Path(folder), []
    colours = [(10 + i, 20, 30 * i) for i in range(4)]
    for g in _painted(folder / "coco/train2017", "train", "test"):
        png = f"panoptic_train2017/{g.image_id}.png"
        paint(g, folder / "coco" / png, colours)
        segments = [
            {"id": r + 256 * green + 65536 * b, "category_id": CLASSES.index(e.label), "iscrowd": 0}
            for e, (r, green, b) in zip(g.entities, colours, strict=True)
        ]
        data.append(
            {
                "image_id": str(g.image_id),
                "file_name": f"train2017/{g.file_name}",
                "pan_seg_file_name": png,
                "width": g.width,
                "height": g.height,
                "segments_info": segments,
                "annotations": [{"bbox": e.bbox} for e in g.entities],
                "relations": _rows(g),
            }
        )
    lists = {"thing_classes": CLASSES[:3], "stuff_classes": CLASSES[3:]}
    rest = {"predicate_classes": PREDICATES, "test_image_ids": list(map(str, IDS["test"]))}
    dump(folder / "psg.json", {"data": data, **lists, **rest})
    return folder


def write_oiv6(folder):
    folder = Path(folder)
    dump(folder / "annotations/categories_dict.json", {"obj": CLASSES, "rel": PREDICATES})
    for split in IDS:
        images = [
            {
                "img_fn": str(g.image_id),
                "img_size": [g.width, g.height],
                "bbox": [e.bbox for e in g.entities],
                "det_labels": [CLASSES.index(e.label) for e in g.entities],
                "rel": _rows(g),
            }
            for g in _painted(folder / "images", split)
        ]
        dump(folder / f"annotations/vrd-{split}-anno.json", images)
    return folder


def write_openimages_csv(folder):
    def fractions(entity):
        x1, y1, x2, y2 = entity.bbox
        return [x1 / WIDTH, x2 / WIDTH, y1 / HEIGHT, y2 / HEIGHT]

    folder = Path(folder)
    sides = [f"{side}{end}" for end in "12" for side in ("XMin", "XMax", "YMin", "YMax")]
    for split, name in {"train": "train", "val": "validation", "test": "test"}.items():
        rows = [["ImageID", "LabelName1", "LabelName2", *sides, "RelationshipLabel"]]
        for g in _painted(folder / name, split):
            for r in g.relations:
                s, o = g.entities[r.subject], g.entities[r.object]
                labels = [g.image_id, f"/m/{s.label}", f"/m/{o.label}"]
                rows.append([*labels, *fractions(s), *fractions(o), r.predicate.replace(" ", "_")])
            rows.append([g.image_id, f"/m/{s.label}", "/m/wooden", *fractions(s) * 2, "is"])
        with (folder / f"oidv6-{name}-annotations-vrd.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    names = "".join(f"/m/{name},{name.title()}\n" for name in CLASSES)
    (folder / "class-descriptions-boxable.csv").write_text(names)
    return folder


def write_gqa(folder):
    def thing(graph, i):
        edges = [r for r in graph.relations if r.subject == i]
        return {
            "name": graph.entities[i].label,
            **dict(zip("xywh", _xywh(graph.entities[i]), strict=True)),
            "relations": [{"name": r.predicate, "object": keys[r.object]} for r in edges],
        }

    folder, keys = Path(folder), ["10", "11", "8", "9"]  # In order as strings.
    for name, splits in {"train": ("val", "train"), "val": ("test",)}.items():
        images = {
            str(g.image_id): {
                "width": g.width,
                "height": g.height,
                "objects": {keys[i]: thing(g, i) for i in (2, 3, 0, 1)},
            }
            for g in _painted(folder / "images", *splits)
        }
        dump(folder / f"{name}_sceneGraphs.json", images)
        dump(folder / f"{name}_images_id_list.json", list(images))
    return folder


def _coco(graphs, ids):
    return {
        "categories": [{"id": i, "name": name} for name, i in reversed(ids.items())],
        "images": [
            {"id": g.image_id, "file_name": g.file_name, "width": g.width, "height": g.height}
            for g in graphs
        ],
        "annotations": [
            {
                "id": 100 * g.image_id - i,
                "image_id": g.image_id,
                "category_id": ids[e.label],
                "bbox": _xywh(e),
                "segmentation": None,
            }
            for g in graphs
            for i, e in enumerate(g.entities)
        ],
    }


def write_reltr(folder, first=1):
    """`first` is 1 as in the VG files, or 0 as in the Open Images files."""
    folder = Path(folder)
    shared = {"rel_categories": ["__background__"] * first + list(PREDICATES)}
    for split in IDS:
        graphs = _painted(folder / "images", split)
        ids = {name: i for i, name in enumerate(CLASSES, first)}
        dump(folder / f"{split}.json", _coco(graphs, ids))
        shared[split] = {g.image_id: _rows(g, first) for g in graphs}
    dump(folder / "rel.json", shared)
    return folder


def write_sgg_benchmark(folder):
    folder = Path(folder)
    for split in IDS:
        graphs = _painted(folder / split, split)
        # Each split numbers the classes in its own way.
        ids = (0, 3, 7, 20) if split == "train" else (20, 7, 3, 1)
        file = _coco(graphs, dict(zip(CLASSES, ids, strict=True)))
        file["rel_categories"] = [{"id": i, "name": name} for i, name in enumerate(PREDICATES)]
        file["rel_annotations"] = [
            {
                "image_id": g.image_id,
                "subject_id": 100 * g.image_id - s,
                "object_id": 100 * g.image_id - o,
                "predicate_id": p,
            }
            for g in graphs
            for s, o, p in _rows(g)
        ]
        dump(folder / split / "_annotations.coco.json", file)
    return folder


WRITERS = {
    write.__name__.removeprefix("write_"): write
    for write in (
        *(write_own, write_vrd, write_vg150, write_psg, write_oiv6, write_openimages_csv),
        *(write_gqa, write_reltr, write_sgg_benchmark),
    )
}


def boxes_as_coco(folder):
    folder = Path(folder)
    for split in IDS:
        file = _coco(
            _painted(folder / f"{split}2017", split), {n: 2 * i + 1 for i, n in enumerate(CLASSES)}
        )
        dump(folder / f"annotations/instances_{split}2017.json", file)
        dump(folder / f"annotations/person_keypoints_{split}2017.json", file | {"annotations": []})
    return folder


def boxes_as_yolo(folder):
    folder = Path(folder)
    for split in IDS:
        (folder / split / "labels").mkdir(parents=True)
        for g in _painted(folder / split / "images", split):
            boxes = np.divide([_xywh(e) for e in g.entities], (WIDTH, HEIGHT) * 2)
            boxes[:, :2] += boxes[:, 2:] / 2
            labels = [CLASSES.index(e.label) for e in g.entities]
            np.savetxt(folder / f"{split}/labels/{g.image_id}.txt", np.c_[labels, boxes], "%.17g")
    places = "".join(f"{split}: ../{split}/images\n" for split in IDS)
    (folder / "data.yaml").write_text(f"{places}names: [{', '.join(CLASSES)}]\n")
    return folder


def as_label_studio(folder):
    folder = Path(folder)
    for split in IDS:
        graphs = _painted(folder / "images", split)
        label_studio.write_tasks(folder / f"{split}.json", graphs, "https://example.com/")
    return folder
