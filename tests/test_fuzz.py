"""Seeded mutations of sound files: each gives one clear error or a sound result.

MMSGG_FUZZ multiplies the number of rounds.
"""

import gzip
import json
import math
import os
import random
import shutil
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from mmsgg import formats, masks
from mmsgg.errors import InputError
from mmsgg.evaluation import PROTOCOLS, Evaluator, Options, flat_scores, match_file
from mmsgg.formats.pictures import picture_size, read_picture
from mmsgg.formats.report import Inspection
from mmsgg.formats.source import Source
from mmsgg.formats.stats import statistics
from mmsgg.graph import write_annotations
from mmsgg.graph.predictions import prediction_line
from mmsgg.modelfile.loading import read_model
from mmsgg.registry import RUNNERS
from tests.helpers import native_layouts as layouts
from tests.helpers.scenes import VOCABULARY, random_pairs
from tests.helpers.stored import (
    CHECKPOINT,
    MODEL,
    V1,
    changed_checkpoint,
    changed_model,
    load_and_run,
    stored_run,
)

ODD_VALUES = (
    *(None, True, 0, -1, 1, 3, 0.5, 99_999, 2**31, 2**63, -(2**64), 10**400, 1e308, math.nan),
    *("", "0", "nan", "a b", "\0", "\ud800", "x" * 5000, [], [[]], [0], {}, {"a": 1}),
)
ODD_BYTES = (b"", b"\0", b"\xff", b'"', b",", b"\n", b"-", b"9" * 5000, b"[", b"}", b"\\", b"e9")


def rounds(count):
    return map(random.Random, range(count * int(os.environ.get("MMSGG_FUZZ", 1))))


def mutate(rng, value):
    """Replaces, removes or repeats one part of nested lists and dicts, in place."""
    while True:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if not (isinstance(value[key], list | dict) and value[key] and rng.random() < 0.9):
            break
        value = value[key]
    if (action := rng.random()) < 0.15:
        del value[key]
    elif action < 0.25 and isinstance(value, list):
        value.append(value[key])
    else:
        value[key] = deepcopy(rng.choice(ODD_VALUES))


def mutated_bytes(rng, data):
    at, action = rng.randrange(len(data)), rng.random()
    if action < 0.1:
        return data[:at]
    new = rng.randbytes(1) if action < 0.6 else rng.choice(ODD_BYTES)
    return data[:at] + new + data[at + 1 :]


def mutated_json(rng, data):
    if rng.random() < 0.25:
        return mutated_bytes(rng, data)
    mutate(rng, value := json.loads(data))
    return json.dumps(value).encode()


def mutate_hdf5(rng, path):
    with h5py.File(path, "r+") as file:
        name = rng.choice(sorted(file))
        values = file[name][:]
        odd = values.copy()
        odd.flat[rng.randrange(odd.size)] = rng.choice([-9, -1, 0, 5, 2**31 - 1])
        del file[name]
        shapes = [values[1:], values[:0], values.T, values[0], values / 3, values.astype("S4")]
        file[name] = odd if rng.random() < 0.5 else rng.choice(shapes)


class Outcomes:
    """Counts the refusals, so that a test can tell that it met both kinds of outcome."""

    def __init__(self, folder):
        self.folder, self.refused, self.read = str(folder), 0, 0

    @contextmanager
    def attempt(self):
        try:
            yield
            self.read += 1
        except InputError as error:
            assert self.folder in str(error)
            self.refused += 1


@pytest.fixture
def outcomes(tmp_path):
    return Outcomes(tmp_path)


def assert_sound(annotations):
    names = annotations.vocabulary
    for graph in annotations:
        for entity in graph.entities:
            x1, y1, x2, y2 = entity.bbox
            assert entity.label in names.entities and x1 <= x2 < math.inf and y1 <= y2 < math.inf
            if entity.mask is not None and graph.height and graph.width:
                assert masks.to_coco(entity.mask, graph.height, graph.width)["size"] == [
                    graph.height,
                    graph.width,
                ]
        for r in graph.relations:
            assert {r.subject, r.object} <= set(range(len(graph.entities)))
            assert r.predicate in names.predicates
    assert statistics([annotations])["images"] == len(annotations)


def write_with_masks(folder):
    shutil.copytree(V1, folder, dirs_exist_ok=True)


def copy_of(case):
    cases = Path(__file__).parent / "formats/cases"
    return lambda folder: shutil.copytree(cases / case, folder, dirs_exist_ok=True)


WRITERS = layouts.WRITERS | {
    "masks": write_with_masks,
    "coco": layouts.boxes_as_coco,
    "yolo": layouts.boxes_as_yolo,
    **{case: copy_of(case) for case in ("hico-det", "label-studio", "raw-visual-genome")},
}
SUFFIXES = ".json", ".csv", ".h5", ".txt", ".yaml"


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_changed_data_set_is_refused_or_sound_and_check_agrees(write, tmp_path, outcomes):
    write(tmp_path)
    files = sorted(p for p in tmp_path.rglob("*") if p.suffix in SUFFIXES)
    for rng in rounds(30):
        path = rng.choice(files)
        sound, refused = path.read_bytes(), outcomes.refused
        if path.suffix == ".h5" and rng.random() < 0.8:
            mutate_hdf5(rng, path)
        else:
            path.write_bytes(
                (mutated_json if path.suffix == ".json" else mutated_bytes)(rng, sound)
            )
        problems = None
        with outcomes.attempt():
            source = Source(tmp_path)
            problems = Inspection(source, source.chosen(None), "headers").problems
            for split in source.files:
                assert_sound(source.read(split))
        if outcomes.refused > refused and problems is not None:
            assert any(problem.level == "error" for problem in problems)
        path.write_bytes(sound)
    assert outcomes.refused


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_changed_predictions_are_refused_or_give_percentages(protocol, tmp_path, outcomes):
    pairs = random_pairs(3, images=2)
    write_annotations(tmp_path / "gt.json", VOCABULARY, [truth for truth, _ in pairs])
    truths, (first, second) = formats.read(tmp_path / "gt.json"), [guess for _, guess in pairs]
    del second.relations[6:]
    options = Options(protocol, entity_ap=True, analyses=True, misses=True)
    evaluator = Evaluator(VOCABULARY, options)
    for rng in rounds(60):
        data = prediction_line(first) + mutated_json(rng, prediction_line(second))
        path = tmp_path / rng.choice(["p.jsonl"] * 9 + ["p.jsonl.gz"])
        zipped = mutated_bytes(rng, gzip.compress(data, mtime=0))
        path.write_bytes(zipped if path.suffix == ".gz" else data)
        with outcomes.attempt():
            scores = flat_scores(evaluator.result(match_file(evaluator, truths, path).records))
            assert all(0 <= score <= 100.001 for score in scores.values())
    assert outcomes.refused and outcomes.read


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "gif", "tiff", "ppm"])
def test_a_changed_picture_is_refused_or_has_its_stated_size(suffix, tmp_path, outcomes):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(read_picture(V1 / "images/a.png")[::4, ::4]).save(path, exif=exif)
    sound = path.read_bytes()
    for rng in rounds(40):
        path.write_bytes(mutated_bytes(rng, sound))
        with outcomes.attempt():
            width, height = picture_size(path)
            assert read_picture(path).shape == (height, width, 3)
    assert outcomes.refused


def test_a_changed_model_file_is_refused_or_gives_finite_scores(tmp_path, outcomes):
    path = tmp_path / "m.safetensors"
    for rng in rounds(80):
        if rng.random() < 0.25:
            path.write_bytes(mutated_bytes(rng, MODEL.read_bytes()))
        else:
            changed_model(
                path, lambda h, _, rng=rng: mutate(rng, rng.choice([h, *[h["config"]] * 3]))
            )
        with outcomes.attempt():
            assert np.isfinite(load_and_run(path)).all()
    assert outcomes.refused and outcomes.read


def test_a_checkpoint_with_changed_bytes_is_refused_or_unchanged(tmp_path, outcomes):
    path, sound = tmp_path / "m.pth", read_model(CHECKPOINT)
    for rng in rounds(20):
        path.write_bytes(mutated_bytes(rng, CHECKPOINT.read_bytes()))
        with outcomes.attempt():
            read = read_model(path)
            assert (read.config, read.training["meta"]) == (sound.config, sound.training["meta"])
            assert all(read.weights[name].equal(tensor) for name, tensor in sound.weights.items())
    assert outcomes.refused


@pytest.mark.filterwarnings("ignore")
def test_a_checkpoint_with_changed_contents_is_refused_or_resumes(tmp_path, outcomes):
    for rng in rounds(8):
        path = changed_checkpoint(tmp_path / "m.pth", lambda content, rng=rng: mutate(rng, content))
        cfg = stored_run(
            tmp_path, resume=str(path), val_cfg=None, val_dataloader=None, val_evaluator=None
        )
        with outcomes.attempt():
            runner = RUNNERS.build(cfg)
            runner.train()
            assert runner.iter == 300
    assert outcomes.refused
