import pytest
import torch
from mmengine.registry import DefaultScope

from mmsgg.errors import InputError, NonFiniteError
from mmsgg.graph import Vocabulary
from tests.helpers.tiny import batch, build, losses, sample, tiny_model

CROWD = [(index, index + 1, index % 9) for index in range(39)]
ODD_IMAGES = {
    "no entity": [(0, ())],
    "one entity": [(1, ())],
    "no relation": [(3, ())],
    "only a self-relation": [(2, [(1, 1, 0)])],
    "more entities than queries": [(40, CROWD)],
    "all at once": [(0, ()), (40, CROWD), (2, [(0, 1, 8)])],
}


@pytest.fixture(scope="module", params=["DETR", "DABDETR", "DNDETR"])
def any_model(request):
    return build(tiny_model(request.param))


@pytest.fixture
def model():
    return build(tiny_model())


@pytest.mark.parametrize("images", ODD_IMAGES.values(), ids=ODD_IMAGES)
@pytest.mark.parametrize("bf16", [False, True])
def test_odd_images_give_every_weight_a_finite_gradient(any_model, images, bf16):
    any_model.zero_grad()
    with torch.autocast("cpu", enabled=bf16):
        terms = losses(any_model, batch(*(sample("a", *image) for image in images)))
    sum(terms.values()).backward()
    for name, weight in any_model.named_parameters():
        assert not weight.requires_grad or weight.grad.isfinite().all(), name


def test_a_non_finite_cost_names_its_term_and_image(model):
    data = batch(sample("good", 2), sample("bad", 2))
    data["data_samples"][1].gt_instances.bboxes[0, 0] = torch.nan
    model.detector.training = False  # Denoising would spread the NaN to every term.
    with pytest.raises(NonFiniteError, match=r"cost BBoxL1Cost, IoUCost .* image 'bad'$"):
        losses(model, data)


def test_a_non_finite_relation_cost_is_named(model):
    model.relation_head.subject.bias.data[0] = torch.nan
    with pytest.raises(NonFiniteError, match=r"cost relation is not finite on image 'a'"):
        losses(model, batch(sample("a", 2, [(0, 1, 0)])))


def test_a_non_finite_loss_names_its_term_and_image(model):
    def spoil(module, inputs, output):
        return output * torch.tensor([1.0, torch.nan])[:, None, None]

    model.relation_head.relation_filter.register_forward_hook(spoil)
    with pytest.raises(NonFiniteError, match=r"loss loss_relation is not finite on image 'bad'$"):
        losses(model, batch(sample("good", 2), sample("bad", 2)))


def test_a_graph_does_not_depend_on_the_rest_of_its_batch(model):
    data = batch(sample("wide", 0, shape=(32, 80)), sample("tall", 0, shape=(72, 40)))
    together = model.eval().test_step(data)[0]
    (alone,) = model.test_step({key: values[:1] for key, values in data.items()})
    assert torch.equal(together.pred_instances.bboxes, alone.pred_instances.bboxes)
    assert torch.equal(together.pred_relations.scores, alone.pred_relations.scores)


def test_boxes_come_back_in_the_original_pixels(model):
    data = batch(sample("a", 0, shape=(48, 64)))
    small = model.eval().test_step(data)[0].pred_instances.bboxes
    data["data_samples"][0].set_metainfo({"ori_shape": (480, 1280), "scale_factor": (0.05, 0.1)})
    large = model.test_step(data)[0].pred_instances.bboxes
    torch.testing.assert_close(large, small * torch.tensor([20, 10, 20, 10]))


@pytest.mark.parametrize("entities", [0, 1, 4, 20])
def test_predcls_relates_the_true_entities(entities):
    model = build({**tiny_model(), "task": "predcls"}).eval()
    truth = sample("a", entities)
    (result,) = model.test_step(batch(truth))
    found, kept = result.pred_instances, min(entities, 16)
    assert len(found) == kept
    assert found.scores.tolist() == [1.0] * kept
    true = set(
        zip(
            map(tuple, truth.gt_instances.bboxes.tolist()),
            truth.gt_instances.labels.tolist(),
            strict=True,
        )
    )
    assert set(zip(map(tuple, found.bboxes.tolist()), found.labels.tolist(), strict=True)) <= true
    pairs = set(map(tuple, result.pred_relations.pairs.tolist()))
    assert len(pairs) >= min(kept * (kept - 1), 100)


def test_sgcls_keeps_the_true_boxes_and_never_reads_their_labels():
    model = build({**tiny_model(), "task": "sgcls"}).eval()
    data = batch(sample("a", 5))
    truth = data["data_samples"][0].gt_instances
    first = model.test_step(data)[0].pred_instances
    truth.labels = truth.labels + 3
    second = model.test_step(data)[0].pred_instances
    assert torch.equal(first.bboxes, truth.bboxes)
    assert torch.equal(first.scores, second.scores)
    assert torch.equal(first.labels, second.labels)


def test_an_unsupported_task_is_refused_when_the_model_is_built():
    with pytest.raises(InputError, match=r"'phrdet'.* supports only sgdet, sgcls, predcls"):
        build({**tiny_model(), "task": "phrdet"})


@pytest.mark.parametrize(
    ("detector", "adapter", "message"),
    [
        (
            "FasterRCNN",
            {"type": "DETRAdapter"},
            r"FasterRCNN has no adapter yet: docs/new-detector",
        ),
        ("mmdet.DINO", {"type": "DETRAdapter"}, r"cannot run DINO: set .*type=DINOAdapter"),
        ("DETR", None, r"model\.adapter is missing: set model\.adapter\.type=DETRAdapter"),
    ],
)
def test_a_detector_without_its_adapter_is_told_so(detector, adapter, message):
    with pytest.raises(InputError, match=message):
        build({**tiny_model(), "detector": {"type": detector}, "adapter": adapter})


def test_a_vocabulary_of_another_size_is_refused(model):
    with pytest.raises(InputError, match=r"6 classes and 9 predicates.* 1 and 2"):
        model.set_vocabulary(Vocabulary(("a",), ("b", "c")), [1, 1])


@pytest.mark.parametrize("scope", ["mmdet", "mmengine"])
def test_the_model_builds_under_another_default_scope(scope):
    with DefaultScope.overwrite_default_scope(scope):
        assert build(tiny_model()).task == "sgdet"
        assert DefaultScope.get_current_instance().scope_name == scope


def test_frozen_parts_stay_in_evaluation_mode():
    model = build({**tiny_model(), "frozen": ["detector.encoder"]}).train()
    assert model.detector.decoder.training
    assert not model.detector.encoder.training
    assert not any(weight.requires_grad for weight in model.detector.encoder.parameters())
