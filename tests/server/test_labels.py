import gzip
import io
import json
import random
import shutil

import pytest
from PIL import Image

from mmsgg import formats
from mmsgg.errors import InputError
from mmsgg.server import label_file
from mmsgg.server.labels import Labels
from tests.helpers.serving import FIXTURES

CUP, TABLE = {"label": "cup", "bbox": [2, 2, 9, 9]}, {"label": "table", "bbox": [1, 8, 20, 20]}
ON = {"subject": 0, "object": 1, "predicate": "on"}


def edit(client, name, **change):
    route = {"url": "/v1/folder/labels", "params": {"name": name}}
    return client.put(**route, json=client.get(**route).json() | change)


def test_training_reads_what_is_done_and_nothing_else(folder, client_of):
    client = client_of(folder)
    edit(client, "a.png", entities=[CUP])
    edit(client, "b.png", done=True)
    edit(client, "sub/c é.png", entities=[CUP, TABLE], relations=[ON], done=True)
    labels = formats.read(folder)
    assert [(g.file_name, len(g.relations)) for g in labels] == [("b.png", 0), ("sub/c é.png", 1)]
    assert labels.picture_path(1) == folder / "sub/c é.png"
    assert Labels(folder).scan()["states"] == ["started", "done", "done"]


def test_unknown_fields_and_other_records_stay_to_the_letter(folder, client_of, stored):
    cup = CUP | {"id": 2**70 + 1, "mask": [[2, 2, 9, 2, 9, 9]], "extra": {"a": [None]}}
    record = {
        "file_name": "a.png",
        "by": "me",
        "entities": [cup, TABLE],
        "relations": [ON | {"n": 1}],
    }
    gone = '{"file_name": "gone.png",  "entities": [], "relations": [], "x": 1.50}'
    text = f'\ufeff{{"info": {{"v": 1e400}},\r\n"images": [{json.dumps(record)}, {gone}]}}'
    (folder / "train.json").write_text(text, encoding="utf-8")
    client = client_of(folder)
    first, second = client.get("/v1/folder/labels?name=a.png").json()["entities"]
    edit(client, "a.png", entities=[first | {"label": "mug"}, second])
    assert stored()["images"][0] == record | {"entities": [cup | {"label": "mug"}, TABLE]}
    assert all(part in (folder / "train.json").read_text() for part in (gone, '{"v": 1e400}'))


def test_nothing_unseen_is_overwritten(folder, client_of, stored):
    client = client_of(folder)
    seen = edit(client, "a.png", entities=[CUP], done=True).json()
    assert edit(client, "a.png", revision="").status_code == 409
    outside = stored() | {"note": "kept"}
    outside["images"][0]["entities"][0]["bbox"][0] = 3
    (folder / "train.json").write_text(json.dumps(outside))
    assert edit(client, "a.png", revision=seen["revision"]).status_code == 409
    assert edit(client, "b.png", entities=[CUP]).is_success
    assert (stored()["images"], stored()["note"]) == (outside["images"], "kept")


def test_a_failed_write_changes_nothing_and_can_be_repeated(folder, client_of, stored, monkeypatch):
    client = client_of(folder)
    edit(client, "a.png", entities=[CUP])
    before = stored()

    def full(path, mode):
        path.write_text('{"ima')
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(label_file, "open_bytes", full)
        answer = edit(client, "b.png", entities=[TABLE])
    assert answer.status_code == 507 and "train.json" in answer.json()["detail"]
    assert stored() == before and not list(folder.glob(".*"))
    assert edit(client, "b.png", entities=[TABLE], revision="").is_success


def test_an_edit_waits_while_another_program_has_broken_the_file(folder, client_of):
    client = client_of(folder)
    route = {"url": "/v1/folder/labels", "params": {"name": "a.png"}}
    edited = edit(client, "a.png", entities=[CUP]).json() | {"done": True}
    whole = (path := folder / "train.json").read_bytes()
    path.write_bytes(whole[:-9])
    answer = client.put(**route, json=edited)
    # The page gives an edit up only at 422.
    assert answer.status_code == 507 and "train.json" in answer.json()["detail"]
    assert path.read_bytes() == whole[:-9]
    path.write_bytes(whole)
    assert client.put(**route, json=edited).json()["done"]


def test_stuff_classes_stay_within_the_class_list(folder, client_of):
    record = {"file_name": "a.png", "entities": [CUP, TABLE], "relations": [ON]}
    content = {"stuff_classes": ["sky", "table"], "images": [record]}
    (folder / "train.json").write_text(json.dumps(content))
    edit(client := client_of(folder), "b.png", entities=[CUP], done=True)
    assert formats.read(folder).vocabulary.stuff == ("sky", "table")
    client.post("/v1/folder/names", json={"remove": ["sky"]})
    vocabulary = formats.read(folder).vocabulary
    assert (vocabulary.entities, vocabulary.stuff) == (("cup", "table"), ("table",))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"relations": [ON]}, "out of range"),
        ({"entities": [CUP | {"bbox": [9, 9, 2, 2]}]}, "reversed"),
        ({"entities": [CUP | {"label": " "}]}, "cannot be the name"),
        ({"entities": [CUP | {"label": "__background__"}]}, "placeholder"),
        ({"entities": [CUP | {"extra": "["}]}, ""),
        ({"entities": 3}, "Expected `array`"),
    ],
)
def test_what_training_would_refuse_is_not_saved(folder, client_of, change, cause):
    answer = edit(client_of(folder), "a.png", **change)
    assert answer.status_code == 422 and cause in answer.json()["detail"]
    assert not (folder / "train.json").exists()


def test_names_keep_one_spelling_and_a_slip_leaves_no_class(folder, client_of, stored):
    client = client_of(folder)
    client.post("/v1/folder/names", json={"add": ["sky"]})
    edit(client, "a.png", entities=[CUP, TABLE | {"label": "tabel"}])
    edit(client, "a.png", entities=[CUP, TABLE, CUP | {"label": " Cup."}])
    assert stored()["entity_classes"] == ["sky", "cup", "table"]
    assert "in use" in client.post("/v1/folder/names", json={"remove": ["cup"]}).json()["detail"]
    names = client.post("/v1/folder/names", json={"remove": ["sky"]}).json()
    assert names["classes"] == [["cup", 2], ["table", 1]]


@pytest.mark.parametrize("lists", [True, False])
def test_any_edits_leave_every_split_readable(tmp_path, client_of, lists):
    folder, rng = shutil.copytree(FIXTURES / "v1", tmp_path / "v1"), random.Random(0)
    for split in "train", "val":
        content = json.loads((path := folder / f"{split}.json").read_bytes())
        content = content if lists else {"images": content["images"]}
        path.unlink()
        path.with_suffix(".json.gz").write_bytes(gzip.compress(json.dumps(content).encode()))
    client, expected = client_of(folder), {}
    for _ in range(20):
        name, label = rng.choice("abc"), rng.choice(["cup", "mug", "jug", "pot"])
        relations = [ON | {"predicate": rng.choice(["on", "in", "by"])}]
        entities, expected[name] = [CUP | {"label": label}, TABLE], label
        assert edit(client, f"images/{name}.png", entities=entities, relations=relations).is_success
        found = [graph for split in ("train", "val") for graph in formats.read(folder, split)]
        assert {g.file_name[0]: g.entities[0].label for g in found}.items() >= expected.items()
    assert [graph.file_name for graph in formats.read(folder, "val")] == ["c.png"]


def test_an_image_is_not_taken_for_its_namesake(folder, client_of):
    (folder / "images").mkdir()
    shutil.copy(folder / "b.png", folder / "images/a.png")
    client = client_of(folder)
    for name in "a.png", "images/a.png":
        edit(client, name, done=True)
    paths = [formats.read(folder).picture_path(i).resolve() for i in (0, 1)]
    assert paths == [folder / "a.png", folder / "images/a.png"]
    assert Labels(folder).scan()["states"] == ["done", "new", "done", "new"]


def test_only_the_folders_images_are_served_and_upright(folder, client_of):
    shutil.copy(folder / "a.png", folder.parent / "outside.png")
    (exif := Image.Exif())[274] = 6
    Image.new("RGB", (40, 20)).save(folder / "turned.JPG", exif=exif)
    client = client_of(folder)
    for name in "../outside.png", str(folder.parent / "outside.png"):
        for route in "pixels", "labels", "draft":
            assert client.get(f"/v1/folder/{route}", params={"name": name}).status_code == 422
    shown = Image.open(io.BytesIO(client.get("/v1/folder/pixels?name=turned.JPG").content))
    labels = edit(client, "turned.JPG").json()
    assert shown.size == (labels["width"], labels["height"]) == (20, 40)


def test_labels_that_cannot_be_edited_are_refused_and_kept(folder, tmp_path):
    other = shutil.copytree(FIXTURES.parent / "formats/cases/label-studio", tmp_path / "other")
    with pytest.raises(InputError, match=r"another format .* mmsgg data convert"):
        Labels(other)
    (folder / "train.json").write_text('{"images": [{"file_name": "a.png", ')
    with pytest.raises(InputError, match=r"train\.json: .*line 1"):
        Labels(folder)


def test_drafts_keep_to_the_listed_names_when_asked(folder, client_of, infer):
    client, wanted = client_of(folder), infer.vocabulary.predicates[-1]

    def predicates():
        return {
            r["predicate"] for r in client.get("/v1/folder/draft?name=a.png").json()["relations"]
        }

    client.post("/v1/folder/names", json={"kind": "predicates", "add": [wanted, "unheard of"]})
    assert predicates() - {wanted}
    short, long = (client.get(f"/v1/folder/draft?name=a.png&more={m}").json() for m in (0, 1))
    assert len(short["relations"]) <= 12 < len(long["relations"])
    client.post("/v1/folder/names", json={"listed_only": True})
    assert predicates() == {wanted}
