import filecmp
import json
import pickle
from functools import partial
from unittest.mock import Mock

import h5py
import numpy as np
import pytest

from mmsgg import formats, masks
from mmsgg.cli import main
from mmsgg.errors import InputError
from mmsgg.formats import Filters, vg150
from mmsgg.formats.convert import convert
from mmsgg.formats.pictures import read_picture
from mmsgg.formats.source import Source
from tests.helpers import native_layouts as layouts
from tests.helpers.native_layouts import edit

WRITERS = layouts.WRITERS | {
    "reltr_from_0": partial(layouts.write_reltr, first=0),
    "label_studio": layouts.as_label_studio,
}
every_layout = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@every_layout
def test_every_layout_gives_the_scenes_that_were_written(write, tmp_path):
    names = formats.splits(write(tmp_path))
    no_val = write in (layouts.write_vrd, layouts.write_psg)
    assert names == (["train", "test"] if no_val else ["train", "val", "test"])
    for split in names:
        # Loader workers that are spawned get it by pickle.
        read = pickle.loads(pickle.dumps(formats.read(tmp_path, split)))
        assert read.vocabulary.entities == layouts.CLASSES
        assert read.vocabulary.predicates == layouts.PREDICATES
        for i, (graph, scene) in enumerate(zip(read, layouts.scenes(split), strict=True)):
            assert graph.relations == scene.relations
            assert [e.label for e in graph.entities] == [e.label for e in scene.entities]
            assert np.allclose([e.bbox for e in graph.entities], [e.bbox for e in scene.entities])
            assert read.picture_path(i).name == scene.file_name and read.has_picture(i)


@every_layout
def test_converting_changes_no_record_and_no_picture(write, tmp_path):
    source = Source(write(tmp_path / "native"))
    convert({split: source.read(split) for split in source.files}, tmp_path / "ours")
    for split in source.files:
        before, after = source.read(split), formats.read(tmp_path / "ours", split)
        assert (after.vocabulary, list(after)) == (before.vocabulary, list(before))
        assert after.picture_path(0).read_bytes() == before.picture_path(0).read_bytes()


@every_layout
def test_an_annotation_file_is_read_as_part_of_its_folder(write, tmp_path):
    file = Source(write(tmp_path)).files["test"]
    assert list(formats.read(file, "test")) == list(formats.read(tmp_path, "test"))


@pytest.mark.parametrize(
    ("layout", "file"),
    [
        ("vrd", "predicates.json"),
        ("vg150", "VG-SGG.h5"),
        ("vg150", "VG-SGG-dicts.json"),
        ("vg150", "image_data.json"),
        ("oiv6", "annotations/categories_dict.json"),
        ("gqa", "train_images_id_list.json"),
    ],
)
def test_a_missing_file_is_named_with_its_source(layout, file, tmp_path):
    (WRITERS[layout](tmp_path) / file).unlink()
    with pytest.raises(InputError, match=f"{file}.* is missing; it comes from [A-Z]"):
        formats.read(tmp_path, "train")


@pytest.mark.parametrize(
    ("layout", "file", "change", "message"),
    [
        ("vrd", "annotations_train.json", lambda f: f["2.jpg"][0].update(predicate=-1), "id -1"),
        ("psg", "psg.json", lambda f: f["data"][0]["relations"].append([0, 4, 0]), "object 4"),
        ("reltr", "rel.json", lambda f: f["train"]["2"].append([0, 1, 0]), "is a placeholder"),
        ("reltr", "train.json", lambda f: f["images"].pop(0), "not in the list of images"),
        ("gqa", "train_sceneGraphs.json", lambda f: f["2"]["objects"].pop("11"), "id '11'"),
        (
            "sgg_benchmark",
            "train/_annotations.coco.json",
            lambda f: f["rel_annotations"][0].update(object_id=300),
            "id '300'",
        ),
    ],
)
def test_a_bad_id_names_its_image(layout, file, change, message, tmp_path):
    edit(WRITERS[layout](tmp_path) / file, change)
    with pytest.raises(InputError, match=f"image '2(.jpg)?': .*{message}"):
        formats.read(tmp_path, "train")


@pytest.mark.parametrize("pictures", ["VG_100K_2", "images", "images/VG_100K"])
def test_each_common_layout_of_vg150_gives_the_same_labels(pictures, tmp_path):
    usual, other = (layouts.write_vg150(tmp_path / name) for name in ("usual", "other"))
    (other / "VG-SGG.h5").rename(other / "VG-SGG-with-attri.h5")
    (other / "VG-SGG-dicts.json").rename(other / "VG-SGG-dicts-with-attri.json")
    (other / pictures).parent.mkdir(exist_ok=True)
    (other / "VG_100K").rename(other / pictures)
    read = formats.read(other, "train")
    assert list(read) == list(formats.read(usual, "train")) and read.has_picture(0)


@pytest.mark.parametrize("last", [99, -3])
def test_vg150_ranges_that_would_lose_or_borrow_relations_are_refused(last, tmp_path):
    with h5py.File(layouts.write_vg150(tmp_path) / "VG-SGG.h5", "r+") as file:
        file["img_to_last_rel"][8] = last
    with pytest.raises(InputError, match="img_to_last_rel points outside predicates"):
        formats.read(tmp_path, "test")


def test_vg150_truncates_corners_toward_zero_and_clips(tmp_path):
    with h5py.File(layouts.write_vg150(tmp_path) / "VG-SGG.h5", "r+") as file:
        file["boxes_1024"][:3] = [(12, 2, 5, 5), (1000, 700, 100, 200), (500, 900, 10, 10)]
    boxes = [entity.bbox for entity in formats.read(tmp_path, "val")[0].entities]
    assert boxes[:2] == [(9 / 8, 0, 14 / 8, 5 / 8), (950 / 8, 75, 127, 95)]
    # The third box lies below the picture: scoring keeps it, training does not.
    assert (
        len(formats.read(tmp_path, "val", filters=Filters(drop_empty_boxes=True))[0].entities) == 3
    )


def test_vg150_takes_validation_after_leaving_out_unrelated_images(tmp_path, monkeypatch):
    for name, value in {"VAL_IMAGES": 3, "_VAL_SHARE": 0.9, "PUBLISHED_IMAGES": 9}.items():
        monkeypatch.setattr(vg150, name, value)
    with h5py.File(layouts.write_vg150(tmp_path) / "VG-SGG.h5", "r+") as file:
        file["img_to_first_rel"][1] = file["img_to_last_rel"][1] = -1
    ids = [[graph.image_id for graph in formats.read(tmp_path, s)] for s in ("val", "train")]
    assert ids == [[1, 3, 4], [5, 6, 7]]


def test_vg150_trusts_the_picture_over_a_wrong_listed_size(tmp_path):
    listing = layouts.write_vg150(tmp_path) / "image_data.json"
    edit(listing, lambda images: images[0].update(width=800, height=600))
    assert formats.read(tmp_path, "val")[0] == layouts.scene(1)
    edit(listing, lambda images: [images.pop(0), images.pop(0)])
    with pytest.raises(InputError, match="matched by position"):
        formats.read(tmp_path, "val")


def test_psg_masks_are_their_segments_and_load_only_on_request(tmp_path):
    read = formats.read(layouts.write_psg(tmp_path), "test")
    assert read.vocabulary.stuff == ("sky",)
    for entity in read[0].entities:
        x1, y1, x2, y2 = map(int, entity.bbox)
        pixels = masks.decode(entity.mask, layouts.HEIGHT, layouts.WIDTH)
        assert pixels[y1:y2, x1:x2].all() and pixels.sum() == (x2 - x1) * (y2 - y1)
    (tmp_path / "coco/panoptic_train2017/8.png").unlink()
    assert read.graph(0, masks=False).entities[0].mask is None
    with pytest.raises(InputError, match=r"image '8'.*8\.png"):
        read[0]


def test_reltr_keeps_a_crowd_so_that_positions_hold(tmp_path):
    edit(
        layouts.write_reltr(tmp_path) / "val.json", lambda f: f["annotations"][0].update(iscrowd=1)
    )
    graph = formats.read(tmp_path, "val")[0]
    assert graph.entities[0].crowd and graph.relations == layouts.scene(1).relations


def test_gqa_without_id_lists_has_its_official_splits(tmp_path):
    for listing in layouts.write_gqa(tmp_path).glob("*id_list.json"):
        listing.unlink()
    assert formats.splits(tmp_path) == ["train", "val"]
    assert [graph.key for graph in formats.read(tmp_path, "val")] == ["8", "9"]


@pytest.mark.parametrize(
    ("folder", "split", "counts"),
    [
        ("vrd-mini", "train", (750, 5061, 5801)),
        ("vrd-mini", "test", (100, 668, 763)),
        ("vrd-labels", None, (4000, 26430, 30355)),
        ("gqa", "val", (50, 887, 3097)),
        ("openimages", None, (1537, 4119, 3991 - 2573)),
        ("psg", None, (1, 7, 6)),
    ],
)
def test_real_samples_have_their_known_counts(real_data, folder, split, counts):
    read = formats.read(real_data / folder, split)
    assert (len(read), read.entity_counts().sum(), read.predicate_counts().sum()) == counts


def test_real_vocabularies_are_the_published_ones(real_data, tmp_path):
    def published(name):
        lists = json.loads((real_data / f"vocabularies/{name}.json").read_text())
        entities = lists.get("objects") or lists["thing_classes"] + lists["stuff_classes"]
        return tuple(entities), tuple(lists["predicates"])

    dicts = real_data / "vg150/VG-SGG-dicts-with-attri.json"
    (layouts.write_vg150(tmp_path) / "VG-SGG-dicts.json").write_bytes(dicts.read_bytes())
    folders = {"vg150": tmp_path, "psg": real_data / "psg", "oiv6": real_data / "openimages"}
    for name, folder in folders.items():
        source = Source(folder)
        names = source.read(next(iter(source.files))).vocabulary
        assert (names.entities, names.predicates) == published(name)
    # GQA's vocabulary is the names in use, and the sample uses only some.
    names, (entities, predicates) = (
        formats.read(real_data / "gqa", "val").vocabulary,
        published("gqa"),
    )
    assert set(names.entities) < set(entities) and set(names.predicates) < set(predicates)


def test_psg_reads_real_panoptic_pngs(real_data, tmp_path):
    coco = real_data / "coco-panoptic"
    for image in json.loads((coco / "panoptic_examples.json").read_text())["annotations"]:
        png, segments = coco / "panoptic_examples" / image["file_name"], image["segments_info"]
        height, width = read_picture(png).shape[:2]
        record = {
            **{"image_id": 1, "file_name": "1.jpg", "pan_seg_file_name": str(png)},
            **{"width": width, "height": height, "relations": []},
            "segments_info": [segment | {"category_id": 0} for segment in segments],
            "annotations": [{"bbox": [0, 0, 1, 1]}] * len(segments),
        }
        lists = {"thing_classes": ["a"], "stuff_classes": [], "predicate_classes": []}
        layouts.dump(tmp_path / "psg.json", {"data": [record], "test_image_ids": [1], **lists})
        entities = formats.read(tmp_path)[0].entities
        areas = [masks.decode(entity.mask, height, width).sum() for entity in entities]
        assert areas == [segment["area"] for segment in segments]


def test_two_categories_with_one_id_are_refused(tmp_path):
    layouts.write_reltr(tmp_path)
    edit(tmp_path / "test.json", lambda file: file["categories"].append({"id": 1, "name": "elk"}))
    with pytest.raises(InputError, match=r"test\.json: 'cup' and 'elk' both have the id 1"):
        formats.read(tmp_path, "test")


def test_reltr_takes_a_flag_written_as_a_float_and_blames_rel_json_for_its_rows(tmp_path):
    layouts.write_reltr(tmp_path)
    edit(tmp_path / "test.json", lambda file: file["annotations"][0].update(iscrowd=1.0))
    assert formats.read(tmp_path, "test")[0].entities[0].crowd is True
    edit(tmp_path / "rel.json", lambda file: file["test"]["8"][0].pop())
    with pytest.raises(InputError, match=r"image '8': its triplets in rel\.json"):
        formats.read(tmp_path, "test")


def test_converting_pictures_of_one_name_does_not_compare_all_pairs(tmp_path, monkeypatch):
    images = []
    for video in range(20):
        layouts.dump(picture := tmp_path / str(video) / "0001.jpg", video)
        images.append({"file_name": str(picture), "entities": [], "relations": []})
    layouts.dump(tmp_path / "x.json", {"images": images})
    monkeypatch.setattr(filecmp, "cmp", compare := Mock(wraps=filecmp.cmp))
    convert({"test": formats.read(tmp_path / "x.json")}, tmp_path / "out")
    after = formats.read(tmp_path / "out")
    assert [int(after.picture_path(i).read_text()) for i in range(20)] == list(range(20))
    assert compare.call_count < 20


@pytest.mark.parametrize("layout", ["vrd", "gqa"])
def test_a_repeated_key_is_a_repeated_image(layout, tmp_path):
    file = Source(WRITERS[layout](tmp_path)).files["test"]
    file.write_text(file.read_text().replace('"9.jpg":', '"8.jpg":').replace('"9":', '"8":'))
    with pytest.raises(InputError, match=r"image '8(.jpg)?': the image id is repeated"):
        formats.read(tmp_path, "test")


def test_counts_say_which_convention_they_follow(tmp_path, capsys):
    folder = layouts.write_openimages_csv(tmp_path / "csv")
    convert(
        {"train": formats.read(layouts.write_oiv6(tmp_path / "v6"), "train")}, tmp_path / "ours"
    )
    names = {
        folder: "Open Images (CSV)",
        tmp_path / "v6": "Open Images (PySGG)",
        tmp_path / "ours": "mmsgg",
    }
    for path, name in names.items():
        assert main(["data", "stats", str(path), "--json"]) == 0
        result = json.loads(capsys.readouterr().out)
        counts = [
            result["splits"]["train"][key] for key in ("images", "entity_classes", "relations")
        ]
        assert (result["format"], counts) == (name, [6, 4, 24])


def test_left_and_right_alone_do_not_make_labels_gqas_own(tmp_path, real_data):
    assert formats.read(real_data / "gqa", "val").published
    assert not formats.read(layouts.write_gqa(tmp_path), "train").published
