import json
import os
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from mmsgg.datasets.synthetic.scenes import VOCABULARY
from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.inference.preprocessing import Preprocessor
from mmsgg.modelfile.loading import read_model, save_model
from mmsgg.modelfile.transfer import transfer
from tests.helpers.tiny import batch, build, sample, tiny_config, tiny_model


def saved(path, detector="DNDETR"):
    cfg = tiny_config()
    cfg.model = tiny_model(detector)
    model = build(cfg.model)
    model.set_vocabulary(VOCABULARY, range(9))
    save_model(path, cfg, model)
    return model.eval()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    return path, saved(path)


@pytest.fixture
def edited(original, tmp_path):
    def edit(change):
        with safe_open(original[0], "pt") as file:
            header = {key: json.loads(value) for key, value in file.metadata().items()}
            weights = file.get_tensors()
        change(header, weights)
        path = tmp_path / "edited.safetensors"
        save_file(weights, path, {key: json.dumps(value) for key, value in header.items()})
        return path

    return edit


def planted(**entries):
    return lambda header, _: header["config"]["model"]["detector"]["backbone"].update(entries)


def test_a_model_file_stands_alone(original):
    path, model = original
    stored = read_model(path)
    loaded, data = stored.build(), batch(sample("a", 0))
    assert loaded.vocabulary == VOCABULARY
    assert loaded.predicate_counts.tolist() == list(range(9))
    assert stored.config.pipeline[1].scale == (64, 64)
    before, after = (each.test_step(data)[0].pred_relations.scores for each in (model, loaded))
    assert torch.equal(before, after)


def test_a_planted_dotted_type_is_refused_and_never_imported(edited, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("def run(**kwargs): ...")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"edited.*backbone\.type is 'planted\.run'"):
        read_model(edited(planted(type="planted.run")))
    assert "planted" not in sys.modules


@pytest.mark.parametrize(
    ("entries", "named"),
    [
        ({"type": "this"}, "'this'"),
        ({"type": ["ResNet"]}, "ResNet"),
        ({"type": "CameraMotionCompensation"}, "may not use"),  # It calls eval on an argument.
        ({"type": "mmdet.KnowledgeDistillationSingleStageDetector"}, "may not use"),
        ({"_scope_": "this"}, "scope 'this'"),
        ({"plugins": [{"cfg": {"__tuple__": [{"type": "os.getcwd"}]}}]}, "os.getcwd"),
        ({"norm_cfg": [["type", "this"]]}, "'type' as a value"),
        ({"init_cfg": {}}, "init_cfg"),
        ({"pretrained": "weights.pth"}, "pretrained"),
        ({"teacher_config": "teacher.py"}, "teacher_config"),
        ({"custom_imports": {"imports": ["this"]}}, "custom_imports"),
    ],
)
def test_a_config_that_could_run_or_read_something_is_refused(edited, entries, named):
    with pytest.raises(InputError, match=named):
        read_model(edited(planted(**entries)))
    assert "this" not in sys.modules


@pytest.mark.parametrize("name", ["os.mkdir", "CameraMotionCompensation"])
def test_a_name_that_a_component_would_make_a_type_of_is_refused(edited, tmp_path, name):
    def plant(header, _):
        sizes = {"in_channels": 1, "out_channels": 1, "kernel_size": 1}
        call = {"padding_mode": name, "padding": str(tmp_path / "ran")}
        header["config"]["model"]["detector"]["backbone"] = {"type": "ConvModule", **sizes, **call}

    with pytest.raises(InputError, match=f"edited.*names a component is '{name}'"):
        read_model(edited(plant)).build()
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_with_a_pickled_call_is_refused_and_not_run(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": {}, "meta": Call()}, tmp_path / "planted.pth")
    with pytest.raises(InputError, match=r"planted\.pth is refused.*mkdir"):
        read_model(tmp_path / "planted.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(format_version=2), "format version 2"),
        (lambda header, _: header.clear(), "not saved by mmsgg"),
        (lambda header, _: header["predicate_counts"].pop(), "predicate counts"),
        (lambda header, _: header["vocabulary"]["entities"].pop(), "vocabulary has 5"),
        (lambda _, weights: weights.pop("relation_head.subject.bias"), "lacks relation_head"),
        (planted(depth=19), "does not build"),
    ],
)
def test_a_file_that_does_not_hold_together_is_named(edited, change, message):
    with pytest.raises(InputError, match=message):
        read_model(edited(change)).build()


@pytest.mark.parametrize("content", [{"header": 5}, {"state_dict": 5}, {"state_dict": {"a": 5}}])
def test_a_pickle_of_another_shape_is_named(original, tmp_path, content):
    with safe_open(original[0], "pt") as file:
        torch.save({"header": file.metadata()} | content, tmp_path / "OTHER.PTH")
    with pytest.raises(InputError, match=r"OTHER\.PTH.*Expected `(object|Tensor)`"):
        read_model(tmp_path / "OTHER.PTH")


@pytest.mark.parametrize("pipeline", [[], [5], [{"type": "Resize"}]])
def test_a_damaged_pipeline_is_named(edited, pipeline):
    path = edited(lambda header, _: header["config"].update(pipeline=pipeline))
    with pytest.raises(InputError, match=r"edited\.safetensors: its (pipeline|config)"):
        Preprocessor(read_model(path))


@pytest.mark.parametrize("name", ["cut.safetensors", "cut.pth"])
def test_a_cut_off_file_is_named(original, tmp_path, name):
    (tmp_path / name).write_bytes(original[0].read_bytes()[:5000])
    with pytest.raises(InputError, match=name):
        read_model(tmp_path / name)


@pytest.mark.parametrize("detector", ["DETR", "DNDETR"])
def test_another_vocabulary_keeps_the_rows_whose_names_match(tmp_path, detector):
    source = saved(tmp_path / "model.safetensors", detector).state_dict()
    cfg = tiny_model(detector)
    cfg.update(num_classes=3, num_predicates=2)
    model = build(cfg, seed=1)
    model.set_vocabulary(Vocabulary(("star", "moon", "circle"), ("orbits", "on")), [1, 1])
    fresh = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    transfer(read_model(tmp_path / "model.safetensors"), model, cfg)

    loaded = model.state_dict()
    classes, predicates = (
        "detector.bbox_head.fc_cls.weight",
        "relation_head.classifier.layers.1.weight",
    )
    assert torch.equal(loaded[classes][[0, 2]], source[classes][[4, 0]])
    assert torch.equal(loaded[classes][1], fresh[classes][1])
    assert torch.equal(
        loaded[predicates], torch.stack([fresh[predicates][0], source[predicates][6]])
    )
    unnamed = classes if detector == "DETR" else "detector.label_embedding.weight"
    assert torch.equal(loaded[unnamed][3], source[unnamed][6])
    assert all(torch.equal(t, source[n]) for n, t in loaded.items() if t.shape == source[n].shape)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _, weights: weights["relation_head.subject.bias"].fill_(torch.nan), "not finite"),
        (lambda header, _: header["vocabulary"]["entities"].append("star"), "more than once"),
        (lambda header, _: header.update(predicate_counts=[-1] * 9), ">= 0"),
        (
            lambda header, _: header["config"]["pipeline"].insert(1, {"type": "SceneGraphFlip"}),
            "has SceneGraphFlip too",
        ),
    ],
)
def test_a_file_that_would_give_wrong_graphs_in_silence_is_refused(edited, change, message):
    with pytest.raises(InputError, match=f"edited.*{message}"):
        Preprocessor(read_model(edited(change)))
