"""The method-independent part of `mmsgg convert`, on a made-up release of the tiny DSGG."""

import argparse
import json
import shutil

import pytest
import torch

from mmsgg.cli import main
from mmsgg.config.loading import load_config
from mmsgg.convert.conversion import convert
from mmsgg.datasets.synthetic.dataset import write_scenes
from mmsgg.errors import InputError
from mmsgg.modelfile.loading import read_model
from mmsgg.models.pretrained.converter import Converter, renamed, without
from mmsgg.registry import TASK_UTILS
from tests.helpers.tiny import build


@TASK_UTILS.register_module(force=True)
class MadeUpConverter(Converter):
    title = "MadeUp"

    @staticmethod
    def sizes(weights):
        return tuple(weights["sizes"].tolist()) if "sizes" in weights else None

    def settings(self, release):
        stated = release.side_file("config.json", up=1)
        return {"model.decoder.nms_iou": stated["nms"]} if stated else {}

    def weights(self, release, model):
        return renamed(without(release.weights, ["sizes"]), [(r"^(net|copy)\.", "")])


def config(classes=150, predicates=50):
    cfg = load_config("dsgg_tiny_shapes")
    cfg.model.update(num_classes=classes, num_predicates=predicates)
    cfg.converter = {"type": "MadeUpConverter", "vocabulary": "vg150"}
    return cfg


def released(cfg):
    weights = {f"net.{name}": each for name, each in build(cfg.model).state_dict().items()}
    return weights | {"sizes": torch.tensor([cfg.model.num_classes, cfg.model.num_predicates])}


@pytest.fixture(scope="module")
def weights():
    return released(config())


def save_from_gpu(content, path):
    """Marks every tensor as a GPU's, which `torch.load` alone refuses on a machine without one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        torch.save(content, path)


@pytest.mark.parametrize("form", ["file", "folder", "zip", "gztar"])
def test_a_download_converts_as_it_is(form, weights, tmp_path):
    given = tmp_path / "run/checkpoints/epoch=10-loss=1.71.ckpt"
    save_from_gpu({"model": weights, "args": argparse.Namespace(lr=0.1, out=tmp_path)}, given)
    save_from_gpu({"model": {}}, given.with_name("epoch=9-loss=1.93.ckpt"))
    (tmp_path / "run/config.json").write_text(json.dumps({"nms": 0.3}), encoding="utf-8-sig")
    if form == "folder":
        given = tmp_path / "run"
    elif form != "file":
        given = shutil.make_archive(tmp_path / "download", form, tmp_path / "run")
    convert(config(), given, tmp_path / "model.safetensors")
    stored = read_model(tmp_path / "model.safetensors")
    assert stored.config.model.decoder.nms_iou == 0.3
    assert (stored.vocabulary.entities[77], stored.vocabulary.predicates[30]) == ("man", "on")
    assert stored.predicate_counts[30] == 109_355
    for name, tensor in stored.build().state_dict().items():
        assert tensor.equal(weights[f"net.{name}"])


def test_a_data_set_gives_its_own_names(tmp_path):
    write_scenes(tmp_path / "data", train=2, val=1, test=1)
    torch.save(released(config(6, 9)), tmp_path / "own.pth")
    paths = tmp_path / "own.pth", tmp_path / "model.safetensors"
    with pytest.raises(InputError, match=r"has 150 classes and 50 predicates\. .*own\.pth holds"):
        convert(config(), *paths)
    model, _ = convert(config(), *paths, tmp_path / "data")
    assert len(model.vocabulary.entities) == 6
    assert model.predicate_counts.sum() > 0


FIRST = "detector.backbone.conv1.weight"


class Opens:
    def __reduce__(self):
        return open, ("written", "w")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"net.stray": torch.zeros(1)}, "it has the extra stray"),
        ({f"net.{FIRST}": None}, f"it lacks {FIRST}"),
        ({f"net.{FIRST}": torch.zeros(1)}, "another shape"),
        ({f"net.{FIRST}": torch.tensor(torch.nan)}, "is not finite"),
        ({f"copy.{FIRST}": torch.zeros(1)}, "differ, but should be one"),
        ({"sizes": None}, "is for MadeUp's weights"),
        ({"sizes": "many"}, "holds no model's weights"),
        ({"sizes": Opens()}, "is refused: it would call"),
    ],
)
def test_a_file_that_does_not_fit_is_named(change, message, weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    changed = {name: each for name, each in (weights | change).items() if each is not None}
    torch.save({"state_dict": changed}, "given.pth")
    with pytest.raises(InputError, match=message) as caught:
        convert(config(), "given.pth", "model.safetensors")
    assert "given.pth" in str(caught.value)
    assert [path.name for path in tmp_path.iterdir()] == ["given.pth"]


@pytest.mark.parametrize(
    ("name", "content", "out", "message"),
    [
        ("a.pth", b"\n<!DOCTYPE html><title>Sign in", "m.safetensors", "is a web page"),
        ("a.pth", b"PK\3\4 cut short", "m.safetensors", "is damaged"),
        ("a.pth", b"", "m.safetensors", "is damaged"),
        ("a.tar.gz", b"\x1f\x8b cut short", "m.safetensors", "cannot be unpacked"),
        ("a.pth", b"weights", "a.pth", "give a name that ends in .safetensors"),
    ],
)
def test_a_bad_download_gets_one_line(name, content, out, message, tmp_path, capsys):
    (given := tmp_path / name).write_bytes(content)
    assert main(["convert", "dsgg_tiny_shapes", str(given), "--out", str(tmp_path / out)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert name in line
    assert message in line
    assert given.read_bytes() == content


def test_a_folder_of_several_models_is_not_guessed_at(tmp_path):
    for name in "checkpoint0149.pth", "checkpoint0149_oi.pth":
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="holds several models"):
        convert(config(), tmp_path, tmp_path / "model.safetensors")
