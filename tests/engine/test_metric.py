import json
import multiprocessing
import pickle
from datetime import timedelta

import numpy as np
import pytest
import torch

from mmsgg import masks
from mmsgg.cli import main
from mmsgg.engine.graphs import to_graph
from mmsgg.engine.metric import SceneGraphMetric
from mmsgg.errors import InputError
from mmsgg.evaluation import flat_scores
from mmsgg.graph import write_annotations
from tests.helpers.scenes import SIDE, VOCABULARY, random_pairs

# isort: split
from mmdet.structures import DetDataSample
from mmengine.evaluator import Evaluator
from mmengine.structures import InstanceData

PAIRS = random_pairs(1, images=7)
PROTOCOLS = ["vg", "oiv6", "psg", "psg-strict"]


def sample(truth, prediction):
    entities, relations = prediction.entities, prediction.relations
    meta = {"img_id": truth.key, "ori_shape": (SIDE, SIDE), "gt_graph": truth}
    return DetDataSample(
        metainfo=meta,
        pred_instances=InstanceData(
            bboxes=torch.tensor([e.bbox for e in entities]) + 0.1,
            labels=torch.tensor([VOCABULARY.entities.index(e.label) for e in entities]),
            scores=torch.tensor([e.score for e in entities]),
            masks=torch.tensor(np.array([masks.decode(e.mask, 0, 0) for e in entities])),
        ),
        pred_relations=InstanceData(
            pairs=torch.tensor([(r.subject, r.object) for r in relations]),
            labels=torch.tensor([VOCABULARY.predicates.index(r.predicate) for r in relations]),
            scores=torch.tensor([r.score for r in relations]),
        ),
    )


def run(samples, batch_size=1, out_file=None, passes=1):
    metric = SceneGraphMetric(PROTOCOLS, out_file, entity_ap=True)
    metric.seen_triplets = {("cat", "on", "dog")}
    evaluator = Evaluator([metric])
    evaluator.dataset_meta = {"classes": VOCABULARY.entities, "predicates": VOCABULARY.predicates}
    for _ in range(passes):
        for start in range(0, len(samples), batch_size):
            evaluator.process(samples[start : start + batch_size])
        assert evaluator.evaluate(len(PAIRS)) == flat_scores(metric.result)
    return metric.result


@pytest.fixture(scope="module")
def samples():
    return [sample(*pair) for pair in PAIRS]


def test_a_sample_and_its_dict_give_one_record(samples):
    one = samples[0].clone()
    one.pred_segments = one.pred_instances[:1]
    graph = to_graph(one, VOCABULARY)
    assert graph == to_graph(one.to_dict(), VOCABULARY)
    assert (graph.key, graph.segments) == ("image 0", graph.entities[:1])
    original = PAIRS[0][1]
    assert [e.mask for e in graph.entities] == [e.mask for e in original.entities]
    assert graph.entities[0].bbox == tuple(x + 0.1 for x in original.entities[0].bbox)
    assert [r.predicate for r in graph.relations] == [r.predicate for r in original.relations]


def test_batch_size_and_earlier_passes_change_nothing(samples):
    result = run(samples)
    assert 0 < result["zR@20"] < 100
    assert result == run(samples, 2) == run(samples, 7, passes=2)


def test_the_written_file_scores_the_same(samples, tmp_path, capsys):
    truth, out = tmp_path / "val.json", tmp_path / "out.jsonl.gz"
    write_annotations(truth, VOCABULARY, [pair[0] for pair in PAIRS])
    ours = flat_scores(run(samples, out_file=out))
    capsys.readouterr()
    protocols = [f"--protocol={name}" for name in PROTOCOLS]
    main(["evaluate", str(truth), str(out), "--json", "--entity-ap", *protocols])
    theirs = flat_scores(json.loads(capsys.readouterr().out))
    assert theirs == {name: value for name, value in ours.items() if "zR" not in name}


def test_a_non_finite_score_names_its_image():
    broken = sample(*PAIRS[2])
    broken.pred_relations.scores[0] = torch.nan
    with pytest.raises(InputError, match=r"'image 2'.*non-finite"):
        run([broken])


def run_rank(rank, shares, samples, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", (folder / "store").as_uri(), timedelta(seconds=60), len(shares), rank
    )
    result = run([samples[i] for i in shares[rank]], 2, folder / "out" / "graphs.jsonl")
    (folder / f"{rank}.json").write_text(json.dumps(result))


@pytest.mark.parametrize(
    "shares",
    [
        [[0, 2, 4, 6], [1, 3, 5, 0]],
        [[0, 3, 6], [1, 4, 0], [2, 5, 1]],
        [[0, 3, 6], [1, 4], [2, 5]],
        [[], [0, 2, 4, 6], [1, 3, 5]],
    ],
    ids=["two, padded", "three, padded", "three", "one idle"],
)
def test_any_number_of_ranks_counts_each_image_once(samples, shares, tmp_path):
    alone = run(samples, out_file=tmp_path / "alone.jsonl")
    # Forked, because importing mmdet in each rank would take seconds.
    fork = multiprocessing.get_context("fork")
    arguments = [(rank, shares, samples, tmp_path) for rank in range(len(shares))]
    ranks = [fork.Process(target=run_rank, args=own, daemon=True) for own in arguments]
    for rank in ranks:
        rank.start()
    for i, rank in enumerate(ranks):
        rank.join(90)
        assert json.loads((tmp_path / f"{i}.json").read_text()) == alone
    written = [path.read_bytes() for path in (tmp_path / "out").iterdir()]
    assert written == [(tmp_path / "alone.jsonl").read_bytes()]


def test_an_image_leaves_only_a_small_record_and_the_last_step_matches_nothing(
    samples, monkeypatch
):
    metric = SceneGraphMetric(["vg", "psg"])
    metric.dataset_meta = {"classes": VOCABULARY.entities, "predicates": VOCABULARY.predicates}
    metric.process(None, [each.to_dict() for each in samples])
    # One image's masks alone have several times as many bytes.
    assert len(pickle.dumps(metric.results)) < 500 * len(samples)
    monkeypatch.delattr(type(metric.evaluator), "match")
    assert 0 < metric.evaluate(len(samples))["psg/R@100"] <= 100
