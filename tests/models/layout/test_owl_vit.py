import pytest
import torch

from mmsgg.datasets.synthetic.dataset import write_scenes
from mmsgg.engine.runs import use_data
from mmsgg.engine.training import train
from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.inference.words.text import embed
from mmsgg.modelfile.loading import read_model, save_model
from mmsgg.models import Queries
from mmsgg.registry import MODELS
from tests.helpers.owl import owl_config, write_hub_model
from tests.helpers.tiny import batch, build, losses, sample

# isort: split
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_xyxy_to_cxcywh

NAMES = ("red", "Traffic_Light", "t-shirt", "café 2", "马", "a name far too long for the encoder")
SHAPE = 96, 96


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    return folder, write_hub_model(folder)


def pretrained(cfg, names=NAMES):
    model = MODELS.build(cfg.model)
    model.set_vocabulary(Vocabulary(names, tuple("abcdefghi")), [1] * 9)
    model.init_weights()
    return model


def test_before_training_it_detects_as_transformers_does(hub):
    from transformers import CLIPTokenizer

    folder, reference = hub
    model, pictures = pretrained(owl_config(folder)).eval(), torch.randn(1, 3, *SHAPE)
    texts = [name.replace("_", " ") for name in NAMES]
    tokens = CLIPTokenizer.from_pretrained(folder, pad_token="!")(
        texts, padding="max_length", max_length=16, truncation=True, return_tensors="pt"
    )
    expected = reference(pixel_values=pictures, **tokens)
    kept = expected.logits[0].amax(1).topk(20).indices.sort().values
    queries = model.adapter.queries(pictures, [])
    torch.testing.assert_close(queries.raw[0][0], expected.logits[0, kept], atol=1e-4, rtol=1e-4)
    corners = bbox_cxcywh_to_xyxy(expected.pred_boxes[0, kept]).clamp(0, 1)
    torch.testing.assert_close(bbox_cxcywh_to_xyxy(queries.boxes[0]), corners, atol=1e-4, rtol=0)


def test_a_description_stands_for_a_name(hub):
    cfg = owl_config(hub[0], **{"model.pretrained.descriptions": {"马": "red"}})
    names = pretrained(cfg).detector.encoder.names
    torch.testing.assert_close(names[4], names[0])
    assert not torch.allclose(names[3], names[0])
    with pytest.raises(InputError, match="the data has no class '马'"):
        pretrained(cfg, tuple("uvwxyz"))


def test_fine_tuning_a_model_file_embeds_the_names_anew(hub, tmp_path):
    cfg = owl_config(hub[0], work_dir=str(tmp_path / "run"))
    names = ("circle", *NAMES[1:])
    save_model(start := tmp_path / "start.safetensors", cfg, pretrained(cfg, names))
    write_scenes(tmp_path / "data", train=4, val=1, test=1)
    use_data(cfg, tmp_path / "data")
    cfg.load_from, cfg.train_cfg.min_iters, cfg.train_cfg.max_epochs = str(start), 3, 1
    cfg.model.pretrained.descriptions = {"circle": "red"}
    train(cfg)
    stored = read_model(tmp_path / "run" / "iter_3.pth")
    texts = [name.replace("circle", "red") for name in stored.vocabulary.entities]
    expected = torch.tensor(embed(tuple(texts), str(hub[0])))
    torch.testing.assert_close(stored.weights["detector.encoder.names"], expected)


@pytest.mark.parametrize(("calibrated", "learning"), [(False, [0, 1]), (True, [1])])
def test_a_query_on_an_entity_learns_its_class_unless_nms_drops_it(calibrated, learning):
    cfg = owl_config()
    cfg.model.detector.calibrator = cfg.model.detector.calibrator if calibrated else None
    adapter, truth = build(cfg.model).adapter, sample("a", 1, shape=(100, 100))
    truth.gt_instances.bboxes, truth.gt_instances.labels[0] = torch.tensor([[0, 0, 50.0, 50]]), 2
    corners = torch.tensor(
        [[0, 0, 0.5, 0.48], [0, 0, 0.4, 0.5], [0, 0, 0.5, 0.22], [0.6, 0.6, 1, 1]]
    )
    boxes = bbox_xyxy_to_cxcywh(corners)[None]
    logits = torch.tensor([-0.1, 0, -0.2, -0.3])[None, :, None].repeat(1, 1, 6).requires_grad_()
    found = adapter.loss(
        Queries(logits, logits.sigmoid(), boxes, raw=(logits, logits.detach())), [], [], [truth]
    )
    sum(found.values()).backward()
    assert (logits.grad[0] < 0).nonzero().tolist() == [[query, 2] for query in learning]


def test_prediction_trusts_training_fully_only_where_owl_vit_did_not_know_the_class():
    model = build(owl_config().model)
    torch.nn.init.ones_(model.detector.refiner.salience.bias)
    own = torch.tensor([[[-1.0, -4, -7, -7, 0, 0], [-6, 0, -8, -7, 0, 0]]])
    true = torch.tensor([[[1, 1, 1, 0, 0, 0], [1, 0, 1, 0, 0, 0]]]).bool()
    model.detector.trust.observe(own, true)
    for training, shares in (True, [1.0] * 6), (False, [0.4, 0.7, 1, 0.4, 0.4, 0.4]):
        logits, own = model.train(training).adapter.queries(torch.randn(1, 3, *SHAPE), []).raw
        torch.testing.assert_close((logits - own)[0, 0], torch.tensor(shares))


@pytest.mark.parametrize("entities", [0, 1, 30])
def test_any_picture_gives_each_weight_a_gradient(entities):
    model = build(owl_config().model)
    relations = [(0, 29, 1), (3, 4, 2)] if entities > 1 else []
    total = sum(losses(model, batch(sample("a", entities, relations, SHAPE))).values())
    total.backward()
    assert total.isfinite()
    assert all(w.grad is not None for w in model.parameters() if w.requires_grad)


def test_training_encodes_each_picture_once():
    model, data, passes = build(owl_config().model), batch(sample("a", 3, shape=SHAPE)), []
    model.detector.encoder.register_forward_hook(lambda *_: passes.append(1))
    losses(model, data), losses(model, data)
    assert passes == [1]


def test_another_picture_size_is_refused():
    with pytest.raises(InputError, match=r"Resize with scale=\(96, 96\)"):
        build(owl_config().model).eval().test_step(batch(sample("a", 0)))


@pytest.mark.parametrize("trained", [False, True])
def test_a_name_that_means_nothing_starts_from_whatever_looks_like_a_thing(trained):
    model, images = build(owl_config().model).eval(), torch.randn(1, 3, *SHAPE)
    detector = model.detector
    detector.calibrator.rivalry.fill_(trained)
    detector.calibrator.references.copy_(detector.encoder.names[[0, 2, 3, 4, 5]])
    before = model.adapter.queries(images, []).raw[0]
    detector.trust.observe(torch.tensor([[[-1.0, -7, -7, 0, 0, 0]]]), torch.ones(1, 1, 6).bool())
    if trained:
        kept = detector.kept(detector.encoder(images), detector.encoder.names)
        before[..., 1:2] = detector.calibrator.anything(kept) - 3
    torch.testing.assert_close(model.adapter.queries(images, []).raw[0], before)
