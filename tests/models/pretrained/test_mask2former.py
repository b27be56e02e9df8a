import hashlib
import json
import pickle
import threading
from copy import deepcopy
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import torch
from mmengine.optim import OptimWrapper
from mmengine.runner import Runner

from mmsgg.engine.training import shorten_to_smoke_test, train
from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.models.adapters.query_selection import cheapest_columns
from mmsgg.models.pretrained.mask2former import MMDetMask2Former
from mmsgg.models.structures import TrainingStart
from mmsgg.registry import DATASETS
from mmsgg.upstream.pickles import load_pickle
from tests.helpers.panoptic import (
    HEAD,
    NAME,
    VOCABULARY,
    assert_same_segments,
    confident,
    panoptic_model,
    stock_detector,
)
from tests.helpers.tiny import batch, sample, tiny_config


class Named(list):
    metainfo = {"classes": VOCABULARY.entities}  # noqa: RUF012


@pytest.fixture(scope="module")
def stock():
    return stock_detector(confident(panoptic_model())).eval()


@pytest.fixture(scope="module")
def saved(stock, tmp_path_factory):
    """A checkpoint from MMEngine's own runner, with its log buffers in it."""
    folder = tmp_path_factory.mktemp("stock")
    runner = Runner(
        stock,
        str(folder),
        torch.utils.data.DataLoader(Named([0])),
        train_cfg={"by_epoch": True, "max_epochs": 1},
        optim_wrapper=OptimWrapper(torch.optim.AdamW(stock.parameters())),
        param_scheduler={"type": "MultiStepLR", "milestones": [1]},
        default_scope="mmsgg",
    )
    runner.param_schedulers = runner.build_param_scheduler(runner.param_schedulers)
    runner.message_hub.update_scalar("train/loss", 1.5)
    runner.save_checkpoint(str(folder), "epoch_1.pth")
    return folder / "epoch_1.pth"


def edited(saved, path, change):
    content = load_pickle(saved, with_logs=True)
    content = {key: content[key] for key in ("meta", "state_dict")}
    change(content)
    torch.save(content, path)
    return str(path)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The URL of `tmp_path`, with an empty download cache."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


@pytest.mark.parametrize("order", [range(8), [7, 2, 0, 6, 1, 5, 3, 4]], ids=["same", "shuffled"])
def test_detections_equal_the_source_models_in_any_class_order(stock, saved, order):
    names = tuple(VOCABULARY.entities[row] for row in order)
    model = confident(
        panoptic_model(vocabulary=Vocabulary(names, VOCABULARY.predicates, VOCABULARY.stuff))
    )
    for parameter in model.detector.parameters():
        parameter.data.normal_()
    MMDetMask2Former(str(saved)).load_into(model)
    data = model.data_preprocessor(batch(sample("a", 0)))
    with torch.no_grad():
        (ours,) = model(**deepcopy(data), mode="predict")
        (theirs,) = stock.predict(data["inputs"], data["data_samples"])
    assert_same_segments(ours.pred_segments, theirs.pred_panoptic_seg.sem_seg[0], order)


def test_a_new_class_starts_as_the_average_and_a_synonym_carries_over(stock, saved):
    model = panoptic_model(vocabulary=Vocabulary(("moon", "disc"), VOCABULARY.predicates))
    MMDetMask2Former(str(saved), synonyms={"disc": "circle"}).load_into(model)
    source = stock.panoptic_head.cls_embed.weight
    expected = torch.stack([source[:-1].mean(0), source[0], source[-1]])
    torch.testing.assert_close(model.detector.panoptic_head.cls_embed.weight, expected)


def test_a_class_keeps_its_weights_although_the_file_names_it_with_a_space(stock, saved, tmp_path):
    names = [f" {name}" for name in VOCABULARY.entities]
    path = edited(saved, tmp_path / "a.pth", lambda file: file.update(meta={"CLASSES": names}))
    MMDetMask2Former(path).load_into(model := panoptic_model())
    ours, theirs = (each.panoptic_head.cls_embed.weight for each in (model.detector, stock))
    assert torch.equal(ours, theirs)


def test_without_data_the_first_queries_are_kept_and_too_few_are_an_error(stock, saved):
    model = panoptic_model(**{f"{HEAD}.num_queries": 8})
    MMDetMask2Former(str(saved)).load_into(model)
    for table in "query_feat", "query_embed":
        kept, source = (getattr(m.panoptic_head, table).weight for m in (model.detector, stock))
        assert torch.equal(kept, source[:8])
    with pytest.raises(InputError, match=r"another shape for panoptic_head\.query_embed"):
        MMDetMask2Former(str(saved)).load_into(panoptic_model(**{f"{HEAD}.num_queries": 32}))


def test_training_keeps_the_queries_that_match_the_data_wherever_they_stand(stock, saved, tmp_path):
    def fill_the_first_half_with_copies(content):
        for name in "query_feat", "query_embed":
            rows = content["state_dict"][f"panoptic_head.{name}.weight"]
            content["state_dict"][f"panoptic_head.{name}.weight"] = rows[[0] * 16 + [*range(16)]]

    path = edited(saved, tmp_path / "a.pth", fill_the_first_half_with_copies)
    model = panoptic_model(**{f"{HEAD}.num_queries": 4})
    MMDetMask2Former(path).load_into(model)
    table = model.detector.panoptic_head.query_feat.weight
    assert len(table.unique(dim=0)) == 1
    dataset = DATASETS.build(tiny_config(name=NAME).train_dataloader.dataset)
    model.adapter.prepare(dataset, TrainingStart())
    assert model.detector.panoptic_head.query_feat.weight is table and model.detector.training
    is_row = (table[:, None] == stock.panoptic_head.query_feat.weight).all(-1)
    assert len(table.unique(dim=0)) == 4 and is_row.any(1).all()


def test_a_rare_specialist_is_worth_more_than_a_copy_of_a_common_query():
    costs = torch.tensor([[0.0, 0.1, 9.0, 5.0]] * 3 + [[9.0, 9.0, 0.0, 5.0]])
    assert cheapest_columns(costs, 2) == [0, 2]


@pytest.mark.parametrize("key", ["backbone.conv1.weight", "panoptic_head.cls_embed.bias"])
def test_a_missing_key_is_an_error(saved, tmp_path, key):
    path = edited(saved, tmp_path / "a.pth", lambda content: content["state_dict"].pop(key))
    with pytest.raises(InputError, match=f"a.pth does not fit the model: it lacks {key}"):
        MMDetMask2Former(path).load_into(panoptic_model())


def test_unnamed_classes_must_be_named(saved, tmp_path):
    path = edited(saved, tmp_path / "a.pth", lambda content: content.pop("meta"))
    with pytest.raises(InputError, match=r"has 8 classes.*model\.pretrained\.classes"):
        MMDetMask2Former(path).load_into(panoptic_model())
    MMDetMask2Former(path, classes=VOCABULARY.entities).load_into(panoptic_model())


def test_psgs_classes_are_cocos_in_order(real_data):
    from mmdet.datasets import CocoPanopticDataset

    psg = json.loads((real_data / "psg/psg.json").read_text())
    assert (*psg["thing_classes"], *psg["stuff_classes"]) == CocoPanopticDataset.METAINFO["classes"]


def test_logging_objects_load_only_as_stand_ins(saved):
    with pytest.raises(InputError, match=r"would call mmengine\.logging"):
        load_pickle(saved)
    (buffer,) = load_pickle(saved, with_logs=True)["message_hub"]["log_scalars"].values()
    assert vars(buffer) == {} and not hasattr(buffer, "mean")
    with pytest.raises(pickle.UnpicklingError):  # Nothing stays allowed afterwards.
        torch.load(saved, weights_only=True)


def test_getattr_is_never_called(tmp_path):
    class Lookup:
        def __reduce__(self):
            return getattr, ("text", "upper")

    class Printing:
        def __reduce__(self):
            return print, ("text",)

    torch.save({"found": Lookup()}, tmp_path / "a.pth")
    assert not callable(load_pickle(tmp_path / "a.pth", with_logs=True)["found"])
    torch.save({"found": Printing()}, tmp_path / "b.pth")
    with pytest.raises(InputError, match=r"would call (builtins\.)?print"):
        load_pickle(tmp_path / "b.pth", with_logs=True)


def test_a_download_is_checked_and_cached(saved, server, tmp_path):
    content = saved.read_bytes()
    name = f"model-{hashlib.sha256(content).hexdigest()[:8]}.pth"
    (tmp_path / name).write_bytes(content[:-1])
    source, model = MMDetMask2Former(f"{server}/{name}"), panoptic_model()
    with pytest.raises(InputError, match=r"cannot download .*facebook/mask2former"):
        source.load_into(model)
    assert not list(tmp_path.glob("cache/hub/checkpoints/*"))
    (tmp_path / name).write_bytes(content)
    source.load_into(model)
    (tmp_path / name).unlink()
    source.load_into(model)


def test_a_whole_download_is_used_although_its_name_has_a_stale_hash(
    stock, saved, server, tmp_path
):
    (tmp_path / "model-00000000.pth").write_bytes(saved.read_bytes())
    MMDetMask2Former(f"{server}/model-00000000.pth").load_into(model := panoptic_model())
    assert torch.equal(model.detector.backbone.conv1.weight, stock.backbone.conv1.weight)


def test_weights_that_cannot_be_fetched_stop_a_run_but_not_a_smoke_test(server, tmp_path):
    cfg = tiny_config(tmp_path / "run", NAME)
    cfg.model.pretrained = {"type": "MMDetMask2Former", "checkpoint": f"{server}/absent.pth"}
    with pytest.raises(InputError, match=r"cannot download .*model\.pretrained\.checkpoint=FILE"):
        train(cfg)
    shorten_to_smoke_test(cfg)
    assert train(cfg)["protocol"] == "psg"
    assert any("RANDOM weights" in log.read_text() for log in tmp_path.rglob("*.log"))
