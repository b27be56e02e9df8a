"""cRT, DisAlign and ACBS, from a first stage's model file, on two kinds of head."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from mmsgg.datasets import AlternatingSampler, ScenesDataset
from mmsgg.engine.training import train
from mmsgg.errors import InputError
from mmsgg.modelfile.loading import read_model
from tests.helpers.tiny import SIZES, build, tiny_config, tiny_model

CLASSIFIERS = {"dsgg": "relation_head.classifier.layers.1", "sgtr-plus": "relation_head.classifier"}
ENTITY_CLASSIFIER = "detector.bbox_head.fc_cls"


@pytest.fixture(scope="module", params=list(CLASSIFIERS))
def first_stage(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    train(tiny_config(folder, f"{request.param}_tiny_shapes"))
    return request.param, folder / "model.safetensors"


def next_stage(head, path, folder, recipe=None, **overrides):
    """The names of the layers that differ from the first stage's, and the new weights."""
    overrides["model.pretrained"] = {"_delete_": True, "type": "EarlierStage", "path": str(path)}
    overrides["model.retraining"] = recipe and {"type": recipe}
    train(tiny_config(folder, f"{head}_tiny_shapes", **overrides))
    before, after = load_file(path), read_model(folder / "model.safetensors").build().state_dict()
    changed = [
        name for name in after if not torch.equal(before.get(name, torch.ones(0)), after[name])
    ]
    return {name.rpartition(".")[0] for name in changed}, after


def test_crt_changes_only_the_predicate_classifier(first_stage, tmp_path):
    changed, _ = next_stage(*first_stage, tmp_path, "ClassifierRetraining")
    assert changed == {CLASSIFIERS[first_stage[0]]}


def test_disalign_learns_only_its_calibration(first_stage, tmp_path):
    changed, weights = next_stage(*first_stage, tmp_path, "DisAlign")
    assert changed == {"retraining", "retraining.gate"} and weights["retraining.scale"].all()


def test_acbs_trains_the_two_classifiers_in_turn(first_stage, tmp_path):
    options = {
        "train_dataloader.sampler.type": "AlternatingSampler",
        "custom_hooks": [{"type": "AlternatingHook"}],
        "param_scheduler": None,
    }
    predicates, recipe = CLASSIFIERS[first_stage[0]], "AlternatingRetraining"
    one, first = next_stage(*first_stage, tmp_path / "1", recipe, **options)
    options["train_cfg.max_epochs"] = 2
    two, second = next_stage(*first_stage, tmp_path / "2", recipe, **options)
    assert one == {predicates} and two == {predicates, ENTITY_CLASSIFIER}
    assert torch.equal(first[f"{predicates}.weight"], second[f"{predicates}.weight"])


def test_a_later_stage_has_learnt_from_the_data_of_the_first(first_stage, tmp_path):
    head, path = first_stage
    with safe_open(path, "pt") as file:
        header = file.metadata() | {"learnt_from": '["VRD test"]'}
    save_file(load_file(path), tmp_path / "first.safetensors", header)
    next_stage(head, tmp_path / "first.safetensors", tmp_path / "run")
    learnt = read_model(tmp_path / "run/model.safetensors").learnt_from
    assert learnt == ("VRD test", *read_model(path).learnt_from)


def test_a_new_head_takes_only_the_detector(first_stage, tmp_path):
    changed, _ = next_stage("sgtr", first_stage[1], tmp_path, **{"model.frozen": ["detector"]})
    assert changed and all(name.startswith("relation_head") for name in changed)


@pytest.mark.parametrize(("content", "message"), [(None, "Train the earlier"), (b"x", "damaged")])
def test_a_missing_or_damaged_stage_is_named(content, message, tmp_path):
    if content:
        (tmp_path / "first").write_bytes(content)
    with pytest.raises(InputError, match=message):
        next_stage("dsgg", tmp_path / "first", tmp_path / "second")


@pytest.mark.parametrize("softmax", [False, True])
def test_disalign_has_the_gradient_of_a_class_weighted_loss(softmax):
    cfg = tiny_model()
    cfg.retraining, cfg.relation_head = (
        {"type": "DisAlign"},
        tiny_config(name="sgtr_tiny_shapes").model.relation_head,
    )
    if softmax:
        cfg.relation_head.loss_predicate = {"type": "PredicateCrossEntropy"}
    model, counts = build(cfg), torch.arange(1.0, 10.0) ** 2
    model.predicate_counts.copy_(counts)
    model.retraining.start(model)
    weights = counts**-0.5 * counts.sum() / counts.sqrt().sum()
    features, labels = torch.randn(20, 64), torch.arange(20) % 10  # 9 is no relation.

    def loss(logits, weights):
        if softmax:
            return F.cross_entropy(logits, labels, F.pad(weights, (0, 1), value=1), reduction="sum")
        targets = F.one_hot(labels)[:, :9].float()
        return F.binary_cross_entropy_with_logits(
            logits, targets, pos_weight=weights, reduction="sum"
        )

    logits = model.relation_head.classifier(features)
    loss(logits, torch.ones(9)).backward()
    plain = logits.detach().requires_grad_()
    loss(plain, weights).backward()
    expected = (plain.grad * model.retraining.gate(features).sigmoid()).sum(0)
    torch.testing.assert_close(model.retraining.shift.grad, expected)


def test_the_sampler_balances_entity_classes_in_odd_epochs():
    dataset = ScenesDataset(sizes=SIZES)
    sampler, expected = AlternatingSampler(dataset, seed=0), np.zeros(len(dataset))
    related = [
        {graph.entities[end].label for r in graph.relations for end in (r.subject, r.object)}
        for graph in dataset.annotations
    ]
    for name in (names := set().union(*related)):
        images = [image for image, labels in enumerate(related) if name in labels]
        expected[images] += 1 / len(images) / len(names)
    np.testing.assert_allclose(sampler.entity_chances, expected)
    sampler.chances, sampler.entity_chances = np.eye(len(dataset))[:2]
    for epoch in range(3):
        sampler.set_epoch(epoch)
        assert {draw.image for draw in sampler} == {epoch % 2}
