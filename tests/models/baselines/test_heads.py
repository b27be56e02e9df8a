from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree

from mmsgg.cli import main
from mmsgg.config.loading import load_config
from mmsgg.engine.runs import use_data
from mmsgg.engine.training import train
from mmsgg.errors import InputError
from mmsgg.graph import Annotations
from mmsgg.modelfile.loading import read_model
from mmsgg.models import Queries
from mmsgg.models.baselines.frequency import FrequencyHead, PairCounts
from mmsgg.models.baselines.targets import examples
from mmsgg.models.baselines.vctree import BiTreeLSTM, spanning_tree
from mmsgg.registry import MODELS
from tests.helpers import native_layouts as layouts
from tests.helpers import tiny
from tests.helpers.model_files import model_file
from tests.helpers.scenes import CAT, DOG, VOCABULARY, graph

HEADS = ["MotifsHead", "VCTreeHead"]
seeded = settings(derandomize=True, deadline=None, max_examples=15)


def queries(count):
    boxes = torch.cat([torch.rand(1, count, 2) * 0.6 + 0.2, torch.full((1, count, 2), 0.2)], 2)
    return Queries(torch.randn(1, count, 8), torch.rand(1, count, 3) / 3, boxes)


def head(kind, **options):
    torch.manual_seed(0)
    sizes = {"embed_dims": 8, "num_classes": 3, "num_predicates": 3}
    built = MODELS.build({"type": kind, "hidden_dims": 16, "label_dims": 4, **sizes, **options})
    torch.nn.init.normal_(built.decoder.output.weight)
    return built.eval()


@pytest.fixture
def counted():
    """A cat is on a dog twice, on and near it once, and unrelated to it once."""
    graphs = [
        graph([CAT, DOG], (0, 1, "on"), (0, 0, "near")),
        graph([CAT, DOG], (0, 1, "on"), (0, 1, "near")),
        graph([CAT, DOG, CAT], (2, 1, "on")),
    ]
    frequency = FrequencyHead(8, 3, 3)
    frequency.frequency.add(Annotations(VOCABULARY, graphs))
    return frequency


def test_each_ordered_pair_of_entities_counts_once(counted):
    counts = counted.frequency.counts
    assert counts[0, 1].tolist() == [2.5, 0.5, 0, 1]
    assert (counts[1, 0].tolist(), counts[0, 0].tolist()) == ([0, 0, 0, 4], [0, 0, 0, 2])
    assert counts.sum() == 2 + 2 + 6


def test_the_prior_gives_smoothed_shares_and_can_ask_for_overlap(counted):
    boxes = torch.tensor([[[0.2, 0.2, 0.2, 0.2], [0.3, 0.3, 0.2, 0.2], [0.8, 0.8, 0.2, 0.2]]])
    found = Queries(torch.zeros(1, 3, 8), torch.eye(3)[None], boxes)
    chances = counted.candidates(found)[0].logits.sigmoid().view(3, 3, 3)
    seen = np.array([2.5, 0.5, 0])
    overall = (seen + 0.25) / 11
    cat, dog = (seen + overall) / 7, (seen + overall) / 5
    assert np.allclose(chances[0, 1], (seen + (cat + dog) / 2) / 5, atol=1e-5)
    assert chances[2, 1].argmax() == 0  # Sky was never seen, but things are usually on a dog.
    counted.overlapping = True
    assert counted.candidates(found)[0].weights.view(3, 3)[0].tolist() == [1, 1, 0]


def test_a_training_pair_does_not_find_itself_in_the_table(counted):
    cat, dog, own = torch.tensor(0), torch.tensor(1), torch.tensor([0.5, 0.5, 0, 0])
    assert counted.frequency(cat, dog, own)[1] < counted.frequency(cat, dog)[1] - 1


def test_a_table_that_would_not_fit_in_memory_is_refused():
    with pytest.raises(InputError, match="1,704 classes and 311 predicates"):
        PairCounts(1704, 311)


def tree_parents(tree, count):
    """Undoes the left-child, right-sibling form: each entity's parent in the spanning tree."""
    order, parents, sides = (each[0].tolist() for each in (tree.order, tree.parents, tree.sides))
    above = {0: None}
    for place in range(1, count):
        assert parents[place] < place
        above[place] = above[parents[place]] if sides[place] else parents[place]
    assert len(set(zip(parents[1:count], sides[1:count], strict=True))) == count - 1
    return {order[place]: order[above[place]] for place in range(1, count)}


@seeded
@given(st.integers(0, 1000), st.integers(1, 9))
def test_the_tree_is_the_maximum_spanning_tree_of_the_entities_present(seed, count):
    torch.manual_seed(seed)
    scores, present = torch.rand(9, 9), torch.randperm(9) < count
    scores = (scores + scores.T) / 2
    tree = spanning_tree(scores[None], present[None])
    real = present.nonzero()[:, 0]
    among = scores[real][:, real].fill_diagonal_(0)
    best = real[np.column_stack(minimum_spanning_tree(-among.numpy()).nonzero())].tolist()
    links = tree_parents(tree, count)
    assert set(map(frozenset, links.items())) == set(map(frozenset, best))
    assert tree.order[0, 0] == real[among.sum(1).argmax()]
    for parent in set(links.values()):  # Children come best first.
        ranked = [scores[parent, child] for child in links if links[child] == parent]
        assert ranked == sorted(ranked, reverse=True)


def test_the_tree_lstm_equals_its_recursive_definition():
    torch.manual_seed(0)
    scores, inputs, layer = torch.rand(1, 7, 7), torch.randn(1, 7, 5), BiTreeLSTM(5, 4)
    tree = spanning_tree((scores + scores.mT) / 2, torch.ones(1, 7, dtype=torch.bool))
    parents, zero = tree.parents[0].tolist(), (torch.zeros(4), torch.zeros(4))
    children = {link: i for i, link in enumerate(zip(parents, tree.sides[0].tolist(), strict=True))}
    gates = layer.gates(inputs[0])

    def up(node):
        left, right = (up(children[node, s]) if (node, s) in children else zero for s in (0, 1))
        total = gates[node, :20] + layer.from_children(torch.cat([left[0], right[0]]))
        u, (i, o, f, g) = total[:4].tanh(), total[4:].sigmoid().chunk(4)
        cell = i * u + f * left[1] + g * right[1]
        return o * cell.tanh(), cell

    def down(node):
        hidden, cell = down(parents[node]) if node else zero
        total = gates[node, 20:] + layer.from_parent(hidden)
        u, (i, o, f) = total[:4].tanh(), total[4:].sigmoid().chunk(3)
        return o * (i * u + f * cell).tanh(), i * u + f * cell

    expected = torch.stack([torch.cat([up(node)[0], down(node)[0]]) for node in range(7)])
    assert tree.sides.any()
    torch.testing.assert_close(layer(inputs, tree)[0], layer.output(expected))


@pytest.mark.parametrize("kind", HEADS)
def test_neither_the_order_of_entities_nor_padding_changes_their_context(kind):
    model, nine, mixed = head(kind, entity_layers=2), queries(9), torch.randperm(9)
    fields = nine.features, nine.probabilities, nine.boxes
    plain = model(Queries(*(field[:, :6] for field in fields)), [])
    padded = model._context(Queries(*(field[:, mixed] for field in fields)), (mixed < 6)[None])
    real = mixed.argsort()[:6]
    torch.testing.assert_close(padded.edges[:, real], plain.edges)
    torch.testing.assert_close(padded.label_logits[:, real], plain.label_logits)


@pytest.mark.parametrize("kind", HEADS)
def test_every_entity_informs_every_other(kind):
    model, found = head(kind), queries(4)
    found.features.requires_grad_()
    edges = model(found, []).edges
    for entity in range(4):
        (gradient,) = torch.autograd.grad(edges[0, entity].sum(), found.features, retain_graph=True)
        assert (gradient[0].abs().sum(1) > 0).all()


@pytest.mark.parametrize("kind", HEADS)
def test_the_decoder_changes_guessed_labels_and_never_given_ones(kind):
    model, found = head(kind), queries(3)
    decoded = model.entities(found, model(found, [])).probabilities
    assert (decoded - found.probabilities).abs().max() > 0.01
    named = replace(found, probabilities=torch.eye(3)[None])
    decoded = model.entities(named, model(named, [])).probabilities
    torch.testing.assert_close(decoded, named.probabilities)


def test_targets_follow_overlap_and_leave_ignored_relations_out():
    torch.manual_seed(0)
    sample = tiny.sample("a", 3, [(0, 1, 0), (0, 1, 2), (1, 2, 1), (2, 2, 1)], ignored=[2])
    truth = sample.gt_instances
    truth.bboxes = torch.tensor([[0.0, 0, 16, 16], [16, 16, 32, 32], [32, 32, 64, 64]])
    truth.labels = torch.tensor([2, 0, 1])
    # The second entity, nothing, the first, and the third.
    centres = [[24, 24, 16, 16], [58, 6, 6, 6], [8, 8, 16, 13], [48, 48, 32, 32]]
    found = replace(queries(4), boxes=torch.tensor([centres]) / 64)
    batch = examples(found, found, [torch.tensor([2, 0, 3])], [sample], 3, num_pairs=7)
    assert batch.labels.tolist() == [[0, 3, 2, 1], [2, 0, 1, 3]]
    assert batch.present.tolist() == [[True] * 4, [True] * 3 + [False]]
    assert batch.pairs[:, 0].tolist() == [[2, 0], [0, 1]]
    assert batch.predicates[:, 0].tolist() == 2 * [[0.5, 0, 0.5, 0]]
    # Of six ordered pairs, one is related, one ignored, and four have no relation.
    assert batch.predicates[:, 1:].sum(1).tolist() == 2 * [[0, 0, 0, 4]]


@pytest.mark.parametrize("name", ["freq", "motifs", "vctree"])
def test_empty_and_crowded_images_train_and_every_task_predicts(name):
    model = tiny.build(load_config(f"{name}_tiny_shapes").model)
    crowded = tiny.sample("crowded", 20, [(i, i + 1, 0) for i in range(19)], ignored=[0])
    losses = tiny.losses(model, tiny.batch(tiny.sample("empty", 0), crowded))
    assert all(loss.isfinite() for loss in losses.values())
    assert name == "freq" or losses["loss_relation"] > 0
    for model.task in "sgdet", "sgcls", "predcls":
        samples = [tiny.sample(str(count), count) for count in (0, 1, 3)]
        *_, result = model.eval().test_step(tiny.batch(*samples))
        assert len(result.pred_relations) and result.pred_relations.scores.isfinite().all()
    assert result.pred_instances.labels.tolist() == samples[2].gt_instances.labels.tolist()


def test_a_run_counts_its_labels_and_carries_them_into_another_vocabulary(tmp_path):
    data = layouts.write_own(tmp_path / "data")

    def trained(folder, **options):
        cfg = tiny.tiny_config(tmp_path / folder, "freq_tiny_shapes", **options)
        use_data(cfg, data)
        train(cfg)
        return read_model(tmp_path / folder / "model.safetensors")

    first = trained("first")
    counts = first.weights["relation_head.frequency.counts"]
    assert counts[3, :3, 1].tolist() == [2, 2, 2]  # The sky is on each thing in two images.
    names = {"entities": ["yak", *layouts.CLASSES[::-1]], "predicates": layouts.PREDICATES[::-1]}
    options = {"load_from": str(first.path), "train_dataloader.dataset.vocabulary": names}
    again = trained("again", **options).weights["relation_head.frequency.counts"]
    assert torch.equal(again[1:, 1:].flip(0, 1)[..., [3, 2, 1, 0, 4]], 2 * counts)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["freq", "motifs", "vctree"])
def test_a_baseline_exports(name, tmp_path):
    pytest.importorskip("onnxruntime")
    cfg = tiny.tiny_config(name=f"{name}_tiny_shapes", **{"model.detector.num_queries": 5})
    model = str(model_file(tmp_path / "m.safetensors", cfg=cfg))
    # The command compares the exported graphs with the model's, and fails if they differ.
    assert main(["export", model, "--out", str(tmp_path / "m.onnx")]) == 0
