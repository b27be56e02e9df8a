"""Fine-tuning that starts from the built-in model, and files from before it had a prior."""

import random
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from mmsgg.config.loading import load_config
from mmsgg.graph import Annotations, Entity, Relation, SceneGraph, Vocabulary
from mmsgg.modelfile import builtin
from mmsgg.modelfile.loading import read_model, save_model
from mmsgg.models import Queries
from mmsgg.models.layout.fitting import Fitting
from mmsgg.models.layout.head import LayoutHead
from mmsgg.models.pretrained.loading import load_strictly
from mmsgg.models.structures import TrainingStart
from tests.helpers.owl import owl_config
from tests.helpers.tiny import batch, build, sample

# isort: split
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh

WORDS = Vocabulary(("person", "horse", "hat"), ("riding", "wearing", "zorbling"))
CORNERS = torch.tensor([[210, 40, 330, 300], [120, 150, 500, 460], [240, 40, 300, 75.0]])
USUAL = [Relation(0, 1, "riding"), Relation(0, 2, "wearing")]


@pytest.fixture(scope="module")
def weights():
    return load_file(builtin.FILE)


def start(weights):
    """A head for `WORDS` as a run finds it: the built-in prior, and nothing learnt."""
    torch.manual_seed(0)
    prior = load_config("layout_owl_finetune").model.relation_head.prior
    head, prefix = LayoutHead(8, 3, 3, layout_dims=32, prior=prior).eval(), "relation_head."
    own = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
    load_strictly(head, own, "built-in")
    head.set_vocabulary(WORDS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builtin, "frozen_weights", dict)
        rows = [read_model("built-in").vocabulary.entities.index(name) for name in WORDS.entities]
    head.names, head.fitting = (
        weights["detector.encoder.names"][rows].float(),
        Fitting(max_steps=60),
    )
    return head


def fit(head, labels, trained=False):
    """Prepares the head on one jittered scene for each list of relations."""
    rng = random.Random(0)

    def scene(number, relations):
        boxes = [tuple(x + rng.uniform(-9, 9) for x in box) for box in CORNERS.tolist()]
        entities = [Entity(*each) for each in zip(WORDS.entities, boxes, strict=True)]
        return SceneGraph(image_id=number, entities=entities, relations=relations)

    annotations = Annotations(WORDS, [scene(*each) for each in enumerate(labels)])
    dataset = SimpleNamespace(annotations=annotations, extra_labels=[], vocabulary=WORDS)
    head.prepare(dataset, TrainingStart(trained))


def chances(head, words=WORDS):
    """[3, 3, P] for the scene."""
    boxes = bbox_xyxy_to_cxcywh(CORNERS / 500)[None]
    queries = Queries(
        torch.zeros(1, 3, 8), F.one_hot(torch.arange(3))[None], boxes, names=head.names
    )
    output = head(queries, [DetDataSample(metainfo={"vocabulary": words})])
    return head.candidates(output)[0].logits.sigmoid().view(3, 3, -1)


def test_one_odd_image_leaves_what_the_built_in_model_knew(weights):
    before = chances(head := start(weights))
    fit(head, [[Relation(1, 0, "wearing")]])
    torch.testing.assert_close(chances(head)[..., :2], before[..., :2])
    assert before[0, 1, 0] > 0.2 < before[0, 2, 1]


def test_labels_that_keep_disagreeing_win_and_other_words_still_work(weights):
    other = Vocabulary(WORDS.entities, ("on", "ride", "zorbles"))
    before = chances(head := start(weights), other)
    fit(head, 10 * [[Relation(1, 0, "riding"), Relation(2, 1, "zorbling")]])
    after = chances(head, other)
    assert after[1, 0, 1] > 0.5 > 0.1 > after[0, 1, 1] and after[2, 1, 2] > 0.5
    torch.testing.assert_close(after[..., 0], before[..., 0])


def test_a_trained_layout_is_not_refitted_to_a_few_labels_that_contradict_each_other(weights):
    head = start(weights)
    head.prior = None
    fit(head, 10 * [USUAL])
    before = chances(head)
    odd = [[*USUAL, Relation(1, 2, "zorbling")], USUAL[:1], USUAL[1:], USUAL, USUAL]
    fit(head, odd, trained=True)
    assert chances(head)[0, 1, 0] > 0.7 < before[0, 1, 0] and chances(head)[1, 2, 2] < 0.15


def test_a_file_without_the_built_in_parts_gives_its_own_graphs_under_todays_config(tmp_path):
    cfg, words = owl_config(), Vocabulary(tuple("uvwxyz"), ("on", *"abcdefgh"))
    del cfg.model.detector.calibrator, cfg.model.relation_head.prior
    old = build(cfg.model).eval()
    old.set_vocabulary(words, [1] * 9)
    torch.nn.init.normal_(old.detector.refiner.classes.weight, std=0.1)
    save_model(tmp_path / "old.safetensors", cfg, old)
    today = build(owl_config().model).eval()
    today.relation_head.prior.share.fill_(1)
    read_model(tmp_path / "old.safetensors").load_into(today)
    assert not (old.capabilities.open_vocabulary or today.capabilities.open_vocabulary)
    data = batch(sample("a", 0, shape=(96, 96)))
    expected, found = (model.test_step(data)[0].pred_relations.to_dict() for model in (old, today))
    for name in "pairs", "labels", "scores":
        torch.testing.assert_close(found[name], expected[name])
