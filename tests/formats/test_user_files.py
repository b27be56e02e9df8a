"""Files as people really have them. Those in cases/ are small synthetic copies of such files."""

import gzip
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from mmsgg import formats
from mmsgg.cli import main
from mmsgg.errors import InputError
from mmsgg.formats import Filters
from mmsgg.formats.report import Inspection
from mmsgg.formats.source import Source
from mmsgg.graph import Relation, Vocabulary
from tests.helpers import native_layouts as layouts
from tests.helpers.native_layouts import WRITERS, dump, edit

CASES = Path(__file__).parent / "cases"
MUG, TRAY = (16, 8, 48, 32), (8, 32, 104, 56)
every_layout = pytest.mark.parametrize("layout", WRITERS)


def everything(path):
    source = Source(path)
    return [graph for split in source.files for graph in source.read(split)]


def problems(path):
    source = Source(path)
    return Inspection(source, source.chosen(None)).problems


def triplets(graph):
    ends = [(entity.label, entity.bbox) for entity in graph.entities]
    return [(*ends[r.subject], r.predicate, *ends[r.object]) for r in graph.relations]


@pytest.fixture
def case(tmp_path):
    return lambda name: shutil.copytree(CASES / name, tmp_path / "case")


@pytest.mark.parametrize(
    ("folder", "file", "name", "images"),
    [
        ("coco-relations-one-file", "train.json", "SGG-Benchmark", 2),
        ("label-studio", "project-1.json", "Label Studio", 1),
        ("own-vg-dicts/background-0", "VG-SGG.h5", "VG150", 3),
        ("own-vg-dicts/name-to-id-only", "VG-SGG-dicts.json", "VG150", 3),
        ("own-vg-h5/float-boxes", "VG-SGG.h5", "VG150", 3),
        ("own-vg-h5/id-1592", "VG-SGG.h5", "VG150", 3),
        ("psg-file-names", "psg_train_val.json", "PSG", 3),
        ("psg-without-masks", "psg.json", "PSG", 3),
        ("raw-visual-genome", "relationships.json", "Visual Genome", 1),
    ],
)
def test_each_case_has_the_mug_on_the_tray(folder, file, name, images):
    for path in CASES / folder, CASES / folder / file:
        source = Source(path)
        assert (source.reader.name, problems(path)) == (name, [])
        assert (
            list(map(triplets, everything(path))) == [[("mug", MUG, "on", "tray", TRAY)]] * images
        )
        read = source.read(next(iter(source.files)))
        assert read.vocabulary == Vocabulary(("mug", "tray"), ("on",))
        assert read.has_picture(0) and not read.published


@pytest.mark.parametrize("name", ["", "instances_test2015.json"])
def test_hico_det_counts_pixels_from_one(name):
    (graph,) = everything(CASES / "hico-det" / name)
    assert triplets(graph) == [("person", MUG, verb, "bench", TRAY) for verb in ("sit_on", "hold")]
    assert len(graph.entities) == 2 and not problems(CASES / "hico-det" / name)


def test_perfect_predictions_get_a_mean_recall_of_100(capsys):
    files = [CASES / "own-vg-dicts" / name for name in ("background-0", "perfect.jsonl")]
    assert main(["evaluate", *map(str, files), "--json"]) == 0
    assert '"mR@20": 100.0' in capsys.readouterr().out


def test_predicted_placeholders_take_no_part_in_the_score(case, capsys):
    folder = case("own-vg-dicts")
    record = json.loads((folder / "perfect.jsonl").read_text())
    record["entities"].append({"label": "__background__", "bbox": MUG, "score": 1})
    record["relations"] += [
        {"subject": 0, "object": 1, "predicate": "__background__", "score": 2},
        {"subject": 2, "object": 1, "predicate": "on", "score": 2},
    ]
    (folder / "old.jsonl").write_text(json.dumps(record))
    assert main(["evaluate", f"{folder}/background-0", f"{folder}/old.jsonl", "--json"]) == 0
    assert '"mR@20": 100.0' in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"version": 1, "images": [{"id": "3", "triplets": []}]}, "sgbench's predictions"),
        ([{"file_name": "a.jpg", "annotations": [], "hoi_annotation": []}], "PPDM's layout"),
    ],
)
def test_a_known_file_that_cannot_be_labels_is_called_what_it_is(content, message, tmp_path):
    dump(tmp_path / "file.json", content)
    for path in tmp_path, tmp_path / "file.json":
        with pytest.raises(InputError, match=message):
            everything(path)


def rename_classes(folder, old, new):
    for path in [*folder.rglob("*.json"), *folder.rglob("*.csv")]:
        text = path.read_text()
        for form in old, old.replace(" ", "_"), old.title():
            text = text.replace(f'"{form}"', f'"{new}"').replace(f",{form}\n", f",{new}\n")
        path.write_text(text)


@every_layout
def test_no_reader_lets_no_relation_be_a_predicate(layout, tmp_path):
    rename_classes(WRITERS[layout](tmp_path), "near", "no_relation")
    read = formats.read(tmp_path, "test")
    assert read.vocabulary.predicates == layouts.PREDICATES[1:]
    assert read[0].relations == layouts.scene(8).relations[1:]


@every_layout
def test_a_class_called_background_stays_if_boxes_have_it(layout, tmp_path):
    rename_classes(WRITERS[layout](tmp_path), "sky", "background")
    assert "background" in formats.read(tmp_path, "test").vocabulary.entities


@pytest.mark.parametrize(
    "name",
    ["__background__", "background", "BG", "<unk>", "N/A", "none", "", "__empty__", "no edge"],
)
@pytest.mark.parametrize(
    ("layout", "file", "keys"),
    [
        ("own", "train.json", ("entity_classes", "predicate_classes")),
        ("psg", "psg.json", ("stuff_classes", "predicate_classes")),
        ("oiv6", "annotations/categories_dict.json", ("obj", "rel")),
    ],
)
def test_a_listed_placeholder_is_no_class(layout, file, keys, name, tmp_path):
    edit(WRITERS[layout](tmp_path) / file, lambda lists: [lists[k].append(name) for k in keys])
    read = formats.read(tmp_path, "test")
    assert (read.vocabulary.entities, read.vocabulary.predicates) == (
        layouts.CLASSES,
        layouts.PREDICATES,
    )
    assert read.listed.entities[-1] == name


def test_a_parent_category_needs_no_parent_of_its_own(case):
    folder = case("coco-relations-one-file")
    edit(folder / "train.json", lambda file: file["categories"][0].pop("supercategory"))
    assert formats.read(folder, "train").vocabulary.entities == ("mug", "tray")


def test_a_name_under_another_key_beats_the_id(tmp_path):
    coco = shutil.copytree(CASES / "coco-relations-one-file", tmp_path / "coco")
    images = [{"id": 0, "filename": "1.jpg"}, {"id": 1, "img_path": "0.jpg"}]
    edit(coco / "train.json", lambda file: file.update(images=images))
    assert [graph.file_name for graph in everything(coco)] == ["1.jpg", "0.jpg"]
    genome = shutil.copytree(CASES / "raw-visual-genome", tmp_path / "genome")
    edit(genome / "relationships.json", lambda images: images[0].update(file_name="b.png"))
    assert [graph.file_name for graph in everything(genome)] == ["b.png"]


def test_own_data_in_the_vg_layout_needs_upright_sizes_in_a_file_of_any_name(case):
    folder = case("own-vg-h5/float-boxes")
    listing = (folder / "image_data.json").rename(folder / "meta.json")
    assert triplets(everything(folder)[0]) == [("mug", MUG, "on", "tray", TRAY)]
    edit(listing, lambda images: images[0].update(width=64, height=128))
    assert any("EXIF" in problem.cause for problem in problems(folder))


def test_a_parent_category_stays_if_any_split_uses_it(case):
    folder = case("coco-relations-one-file")
    shutil.copy(folder / "train.json", folder / "val.json")
    edit(folder / "val.json", lambda file: file["annotations"][0].update(category_id=0))
    assert formats.read(folder, "train").vocabulary.entities == ("kitchen-things", "mug", "tray")


@pytest.mark.parametrize(
    "stated",
    [
        {"file_name": "yard/b.png"},
        {"filename": "yard\\b.png"},
        {"url": "https://example.com/data/yard/b.png?size=full"},
        {"mask": "1.jpg", "image": "yard/b.png"},
        {"imgName": "yard/b.png"},
        {"path": "C:\\data\\yard\\b.png"},
    ],
)
def test_a_stated_name_beats_the_one_that_the_id_gives(stated, tmp_path, case):
    folders = [layouts.write_vg150(tmp_path / "vg"), case("raw-visual-genome")]
    for folder in folders:
        layouts.paint(layouts.scene(1), picture := folder / "VG_100K/yard/b.png")
        edit(folder / "image_data.json", lambda images: images[0].update(stated))
        assert (
            formats.read(folder, "val" if folder.name == "vg" else None).picture_path(0) == picture
        )


@pytest.mark.parametrize("layout", ["vg150", "gqa", "oiv6", "openimages_csv"])
def test_an_image_named_by_its_id_may_have_any_suffix(layout, tmp_path):
    (picture,) = WRITERS[layout](tmp_path).rglob("8.jpg")
    picture = picture.rename(picture.with_suffix(".PNG"))
    assert formats.read(tmp_path, "test").picture_path(0) == picture


def test_gqa_and_psg_follow_what_an_image_states(tmp_path):
    file = layouts.write_gqa(tmp_path / "gqa") / "val_sceneGraphs.json"
    edit(file, lambda images: images["8"].update(file_name="9.jpg"))
    assert formats.read(file.parent, "test")[0].file_name == "9.jpg"
    file = layouts.write_psg(tmp_path / "psg") / "psg.json"
    edit(file, lambda f: f["data"][0]["annotations"][0].update(bbox=[4, 6, 30, 40], bbox_mode=1))
    assert formats.read(file, "train")[0].entities[0].bbox == (4, 6, 34, 46)


def test_own_data_in_vg150s_layout_keeps_its_splits_and_unrelated_images(tmp_path):
    with h5py.File(layouts.write_vg150(tmp_path) / "VG-SGG.h5", "r+") as file:
        file["split"][:] = [0, 0, 0, 0, 0, 1, 1, 0, 0]
        file["img_to_first_rel"][1] = file["img_to_last_rel"][1] = -1
    assert formats.splits(tmp_path) == ["train", "val"]
    assert [graph.key for graph in formats.read(tmp_path, "val")] == ["6", "7"]
    assert [len(g.relations) for g in formats.read(tmp_path, "train")] == [4, 0, 4, 4, 4, 4, 4]


def test_psg_whose_pngs_are_all_absent_is_boxes(case):
    folder = case("psg-file-names")
    for png in folder.rglob("*.png"):
        png.unlink()
    assert not problems(folder) and everything(folder)[0].entities[0].mask is None
    assert "1.png is missing" in formats.read(folder, "train").missing_mask(0)


@every_layout
def test_every_layout_is_known_under_other_file_names(layout, tmp_path):
    before = everything(WRITERS[layout](tmp_path))
    source = Source(tmp_path)
    renamed = {"rel.json": "edges.json", "VG-SGG-dicts.json": "names.json"}
    for split, path in source.files.items():
        shared = layout in ("vg150", "psg")
        part = {"val": "train", "test": "val"}.get(split, split) if layout == "gqa" else split
        renamed[path] = f"{'mine' if shared else f'my-{part.title()}Set'}{path.suffix}"
    for old, new in renamed.items():
        if (path := tmp_path / old).exists():
            path.rename(path.with_name(new))
    assert everything(tmp_path) == before and Source(tmp_path).reader is source.reader


@pytest.mark.parametrize("layout", ["own", "vrd", "oiv6", "openimages_csv", "sgg_benchmark", "gqa"])
def test_a_lone_file_of_any_name_is_read(layout, tmp_path):
    before = list(formats.read(WRITERS[layout](tmp_path), "test"))
    file = Source(tmp_path).files["test"]
    zipped = file.with_name(f"labels{file.suffix}.gz")
    zipped.write_bytes(gzip.compress(file.read_bytes()))
    assert list(map(triplets, formats.read(zipped))) == list(map(triplets, before))


def test_a_split_under_another_name_is_used_and_a_broken_one_is_not_passed_over(tmp_path):
    file = (layouts.write_own(tmp_path) / "val.json").rename(tmp_path / "my_validation.json")
    assert [graph.key for graph in formats.read(tmp_path, "val")] == ["1"]
    file.write_text('{"images": [')
    with pytest.raises(InputError, match=r"my_validation\.json: .* line 1"):
        formats.read(tmp_path, "val")


def test_two_files_for_one_split_are_not_guessed_between(case):
    folder = case("label-studio")
    shutil.copy(folder / "project-1.json", folder / "project-2.json")
    with pytest.raises(InputError, match=r"project-1\.json and project-2\.json are both Label"):
        Source(folder)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"data": [], "thing_classes": []}, "keys data, thing_classes.* PSG.* predicate_classes"),
        ([{"entities": [], "relations": []}], "a JSON list with the keys entities, relations"),
        ({"images": [], "annotations": []}, "closest format is COCO, which also has categories"),
        ({"colour": 1}, "a JSON object with the keys colour$"),
    ],
)
def test_the_file_and_the_folder_both_say_what_was_found(content, message, tmp_path):
    dump(tmp_path / "x.json", content)
    for path in tmp_path, tmp_path / "x.json":
        with pytest.raises(InputError, match=f"x.json.* {message}") as error:
            Source(path)
        assert "name" not in str(error.value).replace(str(tmp_path), "")


def test_a_message_points_to_a_folder_only_if_that_holds_a_data_set(tmp_path):
    folder = layouts.write_vrd(tmp_path / "vrd")
    for path in tmp_path, folder / "predicates.json":
        with pytest.raises(InputError, match=f"{folder},? has .*; name that"):
            Source(path)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(",", ";").encode(),
        lambda text: text.replace(",", ";").replace(".", ",").encode("utf-8-sig"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.lower().encode(),
        lambda text: ("Relations, 2024\n\n" + text + ",,\n").encode(),
        lambda text: ("sep=;\n" + text.replace(",", ";")).encode(),
    ],
)
def test_a_csv_file_as_a_spreadsheet_saves_it_equals_the_clean_one(save, tmp_path):
    before = everything(layouts.write_openimages_csv(tmp_path))
    for path in tmp_path.glob("*.csv"):
        path.write_bytes(save(path.read_text()))
    assert everything(tmp_path) == before


def test_a_slip_in_a_csv_file_does_not_become_a_predicate(tmp_path):
    file = Source(layouts.write_openimages_csv(tmp_path)).files["test"]
    file.write_text(file.read_text().replace("near", "Near", 1))
    with pytest.raises(InputError, match="'Near' and 'near' look alike"):
        everything(tmp_path)


def test_a_csv_file_may_have_names_in_place_of_open_images_ids(tmp_path):
    before = everything(layouts.write_openimages_csv(tmp_path))
    (tmp_path / "class-descriptions-boxable.csv").unlink()
    with pytest.raises(InputError, match=r"class-descriptions.* is missing"):
        everything(tmp_path)
    for path in tmp_path.glob("*.csv"):
        path.write_text(path.read_text().replace("/m/", ""))
    assert everything(tmp_path) == before


@pytest.mark.parametrize("layout", ["own", "vrd", "psg", "oiv6", "gqa", "reltr", "sgg_benchmark"])
def test_fractions_are_refused_in_every_format_that_has_pixels(layout, tmp_path, monkeypatch):
    def in_fractions(number, scene=layouts.scene):
        graph = scene(number)
        for entity in graph.entities:
            entity.bbox = np.divide(entity.bbox, (layouts.WIDTH, layouts.HEIGHT) * 2).tolist()
        return graph

    monkeypatch.setattr(layouts, "scene", in_fractions)
    monkeypatch.setattr(layouts, "paint", lambda *_: None)
    with pytest.raises(InputError, match=r"image '2(.jpg)?': its boxes are fractions"):
        formats.read(WRITERS[layout](tmp_path), "train")


def thing(number, name, x=0, **more):
    return {"object_id": number, "names": [name], "x": x, "y": 0, "w": 9, "h": 9, **more}


def test_visual_genomes_three_files_agree(tmp_path):
    man, hat, tree = thing(1, "Man "), thing(2, "hat", 5, merged_object_ids=[7]), thing(3, "tree")
    ends = {"subject": man, "object": thing(7, "cap", 6)}
    dump(tmp_path / "a/objects.json", [{"image_id": 4, "objects": [man, hat, tree]}])
    dump(
        tmp_path / "a/relationships.json",
        [{"image_id": 4, "relationships": [{"predicate": p, **ends} for p in ("WEARS", "")]}],
    )
    by_id = [{"predicate": "wears", "subject_id": 1, "object_id": end} for end in (2, 99)]
    graph = {"image_id": 4, "relationships": by_id, "objects": [man, hat, tree]}
    dump(tmp_path / "b/scene_graphs.json", [graph])
    for folder in tmp_path / "a", tmp_path / "b":
        (graph,) = everything(folder)
        assert triplets(graph) == [("man", (0, 0, 9, 9), "wears", "hat", (5, 0, 14, 9))]
        assert len(graph.entities) == 3
        assert "1 relations lack a name or an end" in str(problems(folder))
    assert everything(tmp_path / "a/objects.json")[0].entities == graph.entities


def test_the_commonest_names_are_those_of_the_training_split(tmp_path):
    def image(number, labels, predicates):
        entities = [{"label": label, "bbox": [0, 0, 9, 9]} for label in labels]
        relations = [{"subject": 0, "object": o, "predicate": p} for o, p in predicates]
        return {"image_id": number, "entities": entities, "relations": relations}

    # "p" is commonest, but only on the rare class "c".
    train = image(1, "aabbc", [(4, "p"), (4, "p"), (2, "q")])
    dump(tmp_path / "train.json", {"images": [train]})
    dump(tmp_path / "test.json", {"images": [image(2, "accb", [(1, "q"), (3, "q"), (3, "p")])]})
    read = formats.read(tmp_path, "test", filters=Filters(top_classes=2, top_predicates=1))
    assert read.vocabulary == Vocabulary(("a", "b"), ("q",))
    assert read.triplets().tolist() == [[0, 1, 0]]


def test_v_coco_has_no_background_and_prefers_train_to_trainval(tmp_path):
    pairs = {"boxes_h": [MUG], "boxes_o": [TRAY], "actions": [1], "objects": [2]}
    lists = {"classes": ["hold obj", "sit instr"], "objects": ["background", "person", "bench"]}
    for name in "train", "trainval", "val":
        images = [pairs | {"file_name": f"{name}.jpg"}]
        dump(tmp_path / f"instances_vcoco_{name}.json", {"annotations": images, **lists})
    read = formats.read(tmp_path, "train")
    assert (read.vocabulary.entities, read[0].key) == (("person", "bench"), "train.jpg")
    assert triplets(read[0]) == [("person", MUG, "sit instr", "bench", TRAY)]


def test_v_cocos_own_files_refer_to_cocos_annotations(tmp_path):
    boxes = layouts.boxes_as_coco(tmp_path / "coco") / "annotations/instances_test2017.json"
    roles = {"action_name": "eat", "role_name": ["agent", "obj", "instr"], "label": [1, 0]}
    people = {
        "image_id": [8, 8],
        "ann_id": [800, 799],
        "role_object_id": [800, 799, 0, 797, 798, 0],
    }
    dump(tmp_path / "data/vcoco/vcoco_test.json", [roles | people])
    with pytest.raises(InputError, match=r"instances_vcoco_all.* is missing"):
        everything(tmp_path / "data")
    boxes.rename(tmp_path / "data/instances_vcoco_all_2014.json")
    (graph,) = everything(tmp_path / "data")
    assert (graph.key, graph.relations) == ("8", [Relation(0, 2, "eat instr")])


def test_relations_under_other_keys_of_a_coco_file_are_pointed_out(case):
    file = case("coco-relations-one-file") / "train.json"
    edit(file, lambda content: content.update(relationships=content.pop("rel_annotations")))
    assert "and not from relationships" in str(problems(file))


@pytest.mark.parametrize("write", [layouts.boxes_as_coco, layouts.boxes_as_yolo])
def test_plain_boxes_are_labels_without_relations(write, tmp_path):
    assert not problems(write(tmp_path))
    for split in layouts.IDS:
        read = formats.read(tmp_path, split)
        assert read.vocabulary == Vocabulary(layouts.CLASSES, ())
        for graph, scene in zip(read, layouts.scenes(split), strict=True):
            assert [e.label for e in graph.entities] == [e.label for e in scene.entities]
            assert np.allclose([e.bbox for e in graph.entities], [e.bbox for e in scene.entities])


def test_yolo_without_data_yaml_has_polygons_scores_and_empty_images(tmp_path):
    for name in "a.png", "b.png":
        layouts.paint(layouts.scene(1), tmp_path / name)
    (tmp_path / "a.txt").write_text("1 0.5 0.5 0.25 0.5 0.93\r\n\n0 0 0 0.5 0 0.5 1\n")
    with pytest.raises(InputError, match="no class names"):
        everything(tmp_path)
    (tmp_path / "classes.txt").write_text("mug\ntea tray\n")
    first, second = everything(tmp_path)
    assert [(e.label, e.bbox, e.mask) for e in first.entities] == [
        ("tea tray", (48, 24, 80, 72), None),
        ("mug", (0, 0, 64, 96), [[0, 0, 64, 0, 64, 96]]),
    ]
    assert (second.file_name, second.entities) == ("b.png", [])
    (tmp_path / "b.txt").write_text("0 64 48 10 10")
    with pytest.raises(InputError, match=r"b\.txt, line 1: .* fractions"):
        everything(tmp_path)


def test_real_files_have_their_known_counts(real_data):
    hico = formats.read(real_data / "hico-det")
    assert (len(hico), hico.predicate_counts().sum(), hico.published) == (9658, 29110, True)
    assert "no_interaction" not in hico.vocabulary.predicates
    excerpt = formats.read(real_data / "vg150/excerpt")
    assert (excerpt.entity_counts().sum(), excerpt.predicate_counts().sum()) == (9186, 4045)
    assert "the last 2 of its 9,188 boxes" in str(problems(real_data / "vg150/excerpt"))
    for folder in "vrd-mini", "gqa", "psg", "openimages":
        source = Source(real_data / folder)
        assert source.read(list(source.files)[-1]).published


def test_labels_are_called_by_their_folder_and_the_split_that_was_asked_for(tmp_path):
    folder = layouts.write_own(tmp_path / "yard", ["train"])
    assert [formats.read(folder, s).title for s in ("train", "val")] == ["yard train", "yard val"]
    assert formats.read(CASES / "label-studio/project-1.json").title == "project-1.json"
