import json
import sys

import numpy as np
import onnx
import pytest
import torch

from mmsgg import SceneGraphInferencer, masks
from mmsgg.cli import main
from mmsgg.config.loading import load_config
from mmsgg.errors import InputError
from mmsgg.export import writing as exporting
from mmsgg.export.checking import check, check_int8
from mmsgg.export.network import DECODED
from mmsgg.inference.backends import Proposals
from mmsgg.inference.backends.pytorch import TorchBackend
from tests.helpers.model_files import CLASSES, PREDICATES, assert_same_graph, model_file, picture
from tests.helpers.owl import owl_config
from tests.helpers.tiny import tiny_model

PICTURES = [picture(*size, seed=i) for i, size in enumerate([(80, 60), (50, 170), (2000, 9)])]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    model, out = model_file(folder / "m.safetensors"), folder / "m.onnx"
    assert main(["export", str(model), "--out", str(out), "--decode"]) == 0
    return model, out


def test_an_exported_model_gives_the_same_graphs_at_any_size(files):
    original, exported = (SceneGraphInferencer(path, "cpu") for path in files)
    for options in {}, {"top_k": 20, "features": True}:
        for a, b in zip(original(PICTURES, **options), exported(PICTURES, **options), strict=True):
            assert_same_graph(a, b)
    np.testing.assert_allclose(a.edge_features, b.edge_features, atol=1e-4)
    with pytest.raises(InputError, match="given boxes need the model file"):
        exported(PICTURES[0], boxes=[[[0, 0, 20, 9], [25, 2, 49, 8]]])


def test_the_file_is_standard_and_holds_its_vocabulary_but_no_paths(files):
    onnx.checker.check_model(proto := onnx.load(files[1]))
    header = {entry.key: entry.value for entry in proto.metadata_props}
    assert json.loads(header["vocabulary"])["entities"] == list(CLASSES)
    assert b"site-packages" not in files[1].read_bytes()
    assert sorted(path.name for path in files[1].parent.iterdir()) == ["m.onnx", "m.safetensors"]


def test_an_export_of_the_built_in_head_keeps_its_default_graph(files, tmp_path):
    proto = onnx.load(files[1])
    (entry,) = (entry for entry in proto.metadata_props if entry.key == "config")
    entry.value = entry.value.replace('"relation_head":{', '"relation_head":{"adapts":false,')
    onnx.save(proto, path := tmp_path / "prior.onnx")
    assert SceneGraphInferencer(path).capabilities.calibrated
    assert not SceneGraphInferencer(files[1]).capabilities.calibrated


def with_config(proto):
    (entry,) = (entry for entry in proto.metadata_props if entry.key == "config")
    entry.value = entry.value.replace('"GraphDecoder"', '"collections.OrderedDict"')


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_config, "not a registered component"),
        (lambda proto: proto.ClearField("metadata_props"), "not saved by mmsgg"),
        (lambda p: p.graph.initializer[0].external_data.add(key="location"), "another file"),
        (lambda proto: setattr(proto.graph.node[0], "domain", "com.example"), "not standard"),
        (lambda proto: proto.graph.node.pop(0), "cannot load it"),
        (lambda proto: proto.graph.output.pop(0), "does not run as its header says"),
    ],
)
def test_a_changed_file_is_refused(files, tmp_path, change, message):
    change(proto := onnx.load(files[1]))
    (path := tmp_path / "changed.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(InputError, match=f"changed.onnx.*{message}"):
        SceneGraphInferencer(path)(PICTURES[0])


def test_a_cut_off_file_is_named(files, tmp_path):
    (path := tmp_path / "cut.onnx").write_bytes(files[1].read_bytes()[:5000])
    with pytest.raises(InputError, match=r"cut\.onnx: it is damaged"):
        SceneGraphInferencer(path)


def test_a_file_that_disagrees_is_not_written(files, tmp_path, monkeypatch):
    def stale(network, header):
        with torch.no_grad():
            network.model.relation_head.classifier.layers[-1].bias += 0.1
        return onnx.load(files[1])

    def original(*args, **options):
        stale(backend := TorchBackend(*args, **options), None)
        return backend

    monkeypatch.setattr(exporting, "_traced", stale)
    monkeypatch.setattr(exporting, "TorchBackend", original)
    (out := tmp_path / "m.onnx").write_bytes(earlier := files[1].read_bytes())
    with pytest.raises(InputError, match="only 0 of PyTorch's best 50 triplets"):
        exporting.export(files[0], out)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]


def test_the_check_lets_tied_entities_change_places(files):
    class Reversed(TorchBackend):
        def __call__(self, images, request):
            for found in super().__call__(images, request):
                order = np.arange(len(found.entities))[::-1]
                yield Proposals(found.entities[order], found.candidates.among(order), found.sizes)

    assert max(check(Reversed(files[0], "cpu", False), files[1]).values()) < 1e-3


def test_someone_elses_onnx_file_is_not_replaced(files, tmp_path):
    (out := tmp_path / "m.onnx").write_bytes(b"another model")
    with pytest.raises(InputError, match="mmsgg did not write it"):
        exporting.export(files[0], out)


def test_the_decoded_outputs_are_the_decoders_best_triplets(files):
    infer = SceneGraphInferencer(files[1])
    (graph,) = infer(PICTURES[0], top_k=100)
    pixels = infer.preprocess(np.array(PICTURES[0])).pixels
    labels, _, boxes, triplets, scores = infer.backend.session.run(DECODED, {"pixels": pixels})
    np.testing.assert_allclose(scores, [r.score for r in graph.relations], rtol=1e-4)
    for (subject, _, predicate), r in zip(triplets[:20], graph.relations, strict=False):
        entity = graph.entities[r.subject]
        assert (CLASSES[labels[subject]], PREDICATES[predicate]) == (entity.label, r.predicate)
        np.testing.assert_allclose(boxes[subject] * (80, 60, 80, 60), entity.bbox, atol=1e-3)


def test_mistakes_get_one_message(files, tmp_path, monkeypatch, capsys):
    assert main(["export", str(files[0]), "--out", str(files[0])]) == 1
    assert "ends in .onnx" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert main(["export", str(files[0]), "--out", str(tmp_path / "m.onnx")]) == 1
    assert capsys.readouterr().err.endswith("pip install onnxscript\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["DETR", "dsgg_tiny_shapes-panoptic", "sgtr_tiny_shapes", "sgtr-plus_tiny_shapes"]
)
def test_every_family_exports(name, tmp_path):
    config = {"model": tiny_model(name)} if name == "DETR" else {"name": name}
    paths = model_file(tmp_path / "m.safetensors", **config), tmp_path / "m.onnx"
    exporting.export(*paths, decode=True)
    graphs = [SceneGraphInferencer(path, "cpu")(PICTURES, top_k=10) for path in paths]
    for a, b in zip(*graphs, strict=True):
        # Untrained queries are so alike that their order is not stable; the scores are.
        np.testing.assert_allclose(*([r.score for r in g.relations] for g in (a, b)), rtol=1e-3)
    if "panoptic" in name:
        first, second = (masks.decode(each[0].entities[0].mask, 60, 80) for each in graphs)
        assert first.any() and (first == second).mean() > 0.999


@pytest.mark.slow
def test_the_layout_head_on_owl_vit_exports(tmp_path):
    cfg = owl_config()
    paths = model_file(tmp_path / "m.safetensors", cfg=cfg), tmp_path / "m.onnx"
    exporting.export(*paths, decode=True)
    graphs = [SceneGraphInferencer(path, "cpu")(PICTURES, top_k=10) for path in paths]
    for a, b in zip(*graphs, strict=True):
        assert_same_graph(a, b, 1e-3)


@pytest.mark.slow
def test_swin_and_three_deformable_levels_export(tmp_path):
    model = load_config("dsgg_swin-b_psg").model
    model.detector.backbone.update(embed_dims=16, depths=[2, 1, 1, 1], num_heads=[1, 2, 4, 8])
    head = model.detector.panoptic_head
    head.update(in_channels=[16, 32, 64, 128], num_queries=20)
    head.pixel_decoder.encoder.num_layers, head.transformer_decoder.num_layers = 1, 3
    path = model_file(tmp_path / "m.safetensors", model=model)
    assert max(exporting.export(path, tmp_path / "m.onnx").values()) < 1e-3


@pytest.mark.slow
def test_int8_is_standard_and_near_fp32_and_is_refused_where_it_is_not(tmp_path):
    path, out = model_file(tmp_path / "m.safetensors"), tmp_path / "m.onnx"
    images = [picture(seed=seed) for seed in range(4)]
    assert exporting.export(path, out, int8=images)["entities lost to int8"] < 0.3
    kinds = {node.op_type for node in onnx.load(out).graph.node}
    assert kinds >= {"QuantizeLinear", "MatMulInteger"}
    graphs = [SceneGraphInferencer(each, "cpu")(images[0], top_k=5)[0] for each in (path, out)]
    np.testing.assert_allclose(*([r.score for r in g.relations] for g in graphs), rtol=0.2)

    other = TorchBackend(path, "cpu", False)
    other.model.detector.bbox_head.fc_cls.bias.data[:] = torch.tensor([0, 0, 0, 0, 0, 9.0])
    prepared = [SceneGraphInferencer(out).preprocess(np.array(each)) for each in images]
    with pytest.raises(InputError, match=r"int8 loses \d+% of PyTorch's best"):
        check_int8(other, out, prepared)
    with pytest.raises(InputError, match="int8 needs some images"):
        exporting.export(path, out, int8=[])
