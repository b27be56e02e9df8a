"""Each limit of docs/formats.md, passed by a small file, under a cap on memory."""

import gzip
import json
import sys
import zipfile

import h5py
import numpy as np
import pytest
import torch

from mmsgg import formats
from mmsgg.cli import main
from mmsgg.datasets import LoadSceneGraph
from mmsgg.errors import InputError
from mmsgg.graph import Entity, SceneGraph, Vocabulary, limits
from tests.helpers import native_layouts as layouts
from tests.helpers.stored import (
    CHECKPOINT,
    changed_checkpoint,
    changed_model,
    load_and_run,
    memory_cap,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")

MASK = {"size": [8, 8], "counts": [8, 56]}
ENTITY = {"label": "a", "bbox": [1, 0, 8, 8], "score": 1, "mask": MASK}
RELATION = {"subject": 0, "object": 1, "predicate": "p", "score": 1}
VAST = 10**5


@pytest.fixture(autouse=True)
def capped():
    with memory_cap():
        yield


def image(entities=2, relations=1, mask=MASK, **more):
    parts = {"entities": [ENTITY | {"mask": mask}] * entities, "relations": [RELATION] * relations}
    return json.dumps({"image_id": 1, "width": 8, "height": 8} | parts | more).encode()


def nested(depth):
    return image(note=0).replace(b'"note": 0', b'"note": ' + b"[" * depth + b"]" * depth)


@pytest.fixture
def evaluate(tmp_path, capsys):
    """Scores the bytes of one prediction against those of one true image, and gives any error."""

    def run(truth, prediction, *options):
        (tmp_path / "gt.json").write_bytes(b'{"images": [' + truth + b"]}")
        (tmp_path / "p.jsonl").write_bytes(prediction)
        status = main(["evaluate", str(tmp_path / "gt.json"), str(tmp_path / "p.jsonl"), *options])
        errors = capsys.readouterr().err
        assert status == errors.count("\n") == bool(errors)
        return errors

    return run


PAST_THE_LIMIT = {
    "5,001 entities, and the limit is 5,000": lambda: image(entities=5001),
    "5,001 segments, and the limit is 5,000": lambda: image(segments=[ENTITY] * 5001),
    "nested too deeply": lambda: nested(VAST),
    "limit of 10,000,000": lambda: image(mask=MASK | {"counts": "0" * 10_000_001}),
    "limit of 10,000 polygons": lambda: image(mask=[[0, 0, 1, 1, 0, 1]] * 10_001),
    "outline is longer": lambda: image(mask=[[0, 0, 999_999, 0, 0, 999_999] * 500]),
    "below 1,000,000": lambda: image(mask=[[0, 0, 1e12, 0, 0, 1]]),
    "do not add up": lambda: image(mask=MASK | {"counts": [2**63 - 1, 2**63 - 1, 66]}),
}


@pytest.mark.parametrize("message", PAST_THE_LIMIT)
def test_a_record_past_a_limit_is_refused_in_either_file(evaluate, message):
    record = PAST_THE_LIMIT[message]()
    for name, pair in ("gt.json", (record, image())), ("p.jsonl", (image(), record)):
        errors = evaluate(*pair, "--protocol=psg")
        assert name in errors and message in errors


def test_too_many_relations_are_refused(evaluate):
    assert "100,001 relations" in evaluate(image(relations=100_001), image())
    many = image().replace(
        b'"relations": [', b'"relations": [' + b"%s," % json.dumps(RELATION).encode() * 10**6
    )
    assert "1,000,001 relations" in evaluate(image(), many)


@pytest.mark.parametrize(
    "mask", [{"size": [VAST, VAST], "counts": [VAST**2]}, [[0, 0, 9, 9, 0, 9]]]
)
def test_a_vast_mask_is_refused(evaluate, mask):
    record = image(mask=mask, width=VAST, height=VAST)
    assert "limit of 175,000,000 pixels" in evaluate(record, image(), "--protocol=psg")


def test_masks_too_large_to_train_on_together_are_refused():
    entities = [Entity("a", (0, 0, 9, 9), mask=[[0, 0, 9, 9, 0, 9]])] * 500
    graph = SceneGraph(image_id=1, entities=entities, relations=[])
    start = {"graph": graph, "vocabulary": Vocabulary(("a",), ()), "img_path": "a.jpg"}
    with pytest.raises(InputError, match=r"a\.jpg: image '1': its 500 masks of 4000x3000"):
        LoadSceneGraph(with_mask=True)(start | {"ori_shape": (3000, 4000)})


def test_nesting_is_read_to_a_hundred_levels_and_never_gives_a_traceback(evaluate):
    assert evaluate(nested(100), nested(100)) == ""
    # Near the interpreter's limit, one pass over a record may succeed and the next one fail.
    for depth in range(sys.getrecursionlimit() - 90, sys.getrecursionlimit(), 2):
        errors = evaluate(nested(depth), nested(depth))
        assert not errors or "nested too deeply" in errors


def test_too_many_classes_are_refused(tmp_path):
    names = list(map(str, range(limits.MAX_CLASSES + 1)))
    layouts.dump(tmp_path / "x.json", {"entity_classes": names, "images": []})
    with pytest.raises(InputError, match=r"x\.json: a class list has 1,000,001 names"):
        formats.read(tmp_path / "x.json")


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "x.json").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match=r"x\.json: .* limit of 2,147,483,648 bytes"):
        formats.read(tmp_path / "x.json")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "byte", "message"),
    [
        ("gt.json.gz", b" ", "limit of 2,147,483,648 bytes"),
        ("p.jsonl.gz", b" ", "longer than 256 MB"),
        ("p.jsonl.gz", b"\n", "limit of 10,000,000 lines"),
    ],
)
def test_a_small_archive_of_ten_gigabytes_is_refused(tmp_path, capsys, name, byte, message):
    files = [tmp_path / "gt.json.gz", tmp_path / "p.jsonl.gz"]
    files[0].write_bytes(gzip.compress(b'{"images": [' + image() + b"]}"))
    (tmp_path / name).write_bytes(gzip.compress(byte * 10**7) * 1000)
    assert main(["evaluate", *map(str, files)]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_an_image_at_the_limits_is_scored_in_two_gigabytes(evaluate):
    def crowd(relations):
        corners = np.random.default_rng(0).integers(2000, size=(limits.MAX_ENTITIES, 2)).tolist()
        entities = [{"label": "a", "bbox": [x, y, x + 9, y + 9], "score": 1} for x, y in corners]
        record = {"image_id": 1, "entities": entities, "relations": [RELATION] * relations}
        return json.dumps(record).encode()

    with memory_cap(2 << 30):
        truth = crowd(limits.MAX_TRUE_RELATIONS)
        assert evaluate(truth, crowd(limits.MAX_PREDICTED_RELATIONS), "--protocol=oiv6") == ""
        assert evaluate(truth, crowd(30_000), "--misses", "--entity-ap", "--analyses") == ""


def test_an_hdf5_array_that_was_never_written_is_not_read(tmp_path):
    with h5py.File(layouts.write_vg150(tmp_path) / "VG-SGG.h5", "r+") as file:
        del file["labels"]
        file.create_dataset("labels", (10**10, 1), np.int32, chunks=True)
    with pytest.raises(InputError, match=r"VG-SGG\.h5: .* limit of 2,147,483,648 bytes"):
        formats.read(tmp_path, "train")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model.detector.backbone.base_channels", VAST, "parameters|allocate"),
        ("model.relation_head.hidden_dims", 12_000, "parameters, far more than the file holds"),
        ("model.detector.encoder.num_layers", VAST, "limit of 10,000 layers"),
        ("model.detector.encoder.num_layers", 10**12, "limit is 1,000,000"),
        ("model.detector.num_queries", VAST, "num_queries is 100,000, and the limit is 2,000"),
        ("model.detector.backbone.window_size", 200, "limit is 32"),
        ("model.data_preprocessor.pad_size_divisor", VAST, "limit is 8,192"),
        ("model.note", "x" * (5 << 20), "limit of 4,194,304 bytes"),
        ("model.note", json.loads("[" * 40 + "]" * 40), "nested more than 32 deep"),
        ("pipeline.1.scale", {"__tuple__": [VAST, VAST]}, "limit is 8,192"),
        ("pipeline.1.scale_factor", 100.0, "limit is 4"),
        ("pipeline.0", {"type": "Resize", "scale_factor": 4.0}, "may resize once"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_model_file_that_asks_for_too_much_is_refused(tmp_path, key, value, message):
    def change(header, _):
        *parents, last = [int(part) if part.isdigit() else part for part in key.split(".")]
        part = header["config"]
        for parent in parents:
            part = part[parent]
        part[last] = value

    with pytest.raises(InputError, match=f"vast.safetensors: .*({message})"):
        load_and_run(changed_model(tmp_path / "vast.safetensors", change))


def test_a_checkpoint_that_holds_more_than_its_size_is_refused(tmp_path):
    repeated = {"vast": torch.zeros(1).expand(VAST, VAST)}
    path = changed_checkpoint(tmp_path / "a.pth", lambda all: all["state_dict"].update(repeated))
    with pytest.raises(InputError, match=r"a\.pth: its tensor vast is larger than the file"):
        load_and_run(path)
    path.write_bytes(CHECKPOINT.read_bytes())
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data/vast", bytes(10**7))
    with pytest.raises(InputError, match=r"a\.pth .* unzips to more than its own size"):
        load_and_run(path)
