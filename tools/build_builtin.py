"""Trains the built-in model, and writes its trained part into the package."""

import argparse
from pathlib import Path

import torch
from builtin.borrowing import borrow_boxes
from builtin.detection import examples, name_traits, read_views, train_calibrator
from builtin.labels import PHOTOGRAPHS, SCENES, Habit, Source, Things, read_counts
from builtin.names import exact_task, name_counts, open_tasks, reference_names
from builtin.relations import train_prior
from mmengine.config import Config
from safetensors.torch import save

from mmsgg import formats
from mmsgg.config.loading import load_config
from mmsgg.graph import Annotations, SceneGraph, Vocabulary
from mmsgg.graph.files import replacing
from mmsgg.inference.words.predicates import listed
from mmsgg.inference.words.text import embed
from mmsgg.modelfile import builtin
from mmsgg.modelfile.loading import make_header
from mmsgg.models import SceneGraphModel
from mmsgg.registry import MODELS

PREDICATES = """
    holding, carrying, riding, wearing, sitting on, sitting at, standing on, standing in,
    lying on, walking on, eating, drinking from, using, looking at, talking on, playing,
    reading, throwing, catching, kicking, hitting, swinging, cutting, cutting with, flying,
    flying in, driving, driving on, parked on, pulling, pushing, walking, swimming in,
    floating on, hanging on, hanging from, attached to, covered in, growing in, leaning on, on,
    in, at, has, under, above, next to, behind, in front of
"""
LEARNT_FROM = "VRD train", "VRD test, in part", "HICO-DET train", "V-COCO trainval", "VG150 train"
# The model of `layout_owl_finetune`, without the parts that learn a data set's own words.
OPTIONS = {
    "model.detector.adapts": False,
    "model.relation_head.adapts": False,
    "model.adapter.cache_gb": 0.0,
    "model.frozen": [],
    "model.hypotheses.count": 80,
}
# The sources that say how common a name is, with their weights. The photographs' own labels would
# give away the answers that the calibrator is to learn.
COUNTED = {"counts": 1, "sense": 1, "vrd": 2, "imagined": 20}


def read_sources(
    args: argparse.Namespace, photographs: Annotations, described: list[SceneGraph], things: Things
) -> dict[str, Source]:
    """All labels, VRD's first. The weights were chosen on held-out ones."""
    counts, sense = read_counts(args.triplet_counts), things.common_sense()
    vrd, scenes = [*formats.read(args.vrd_labels), *photographs], formats.read(SCENES)
    hico_det, v_coco = formats.read(args.hico_det), formats.read(args.v_coco)
    return {
        "vrd": Source((0.2, 0.45), Habit.VRD).add(vrd),
        "described": Source((0.1, 0.2), Habit.MODEL).add(described),
        "imagined": Source((0.12, 0.2), Habit.MODEL).add(scenes),
        "hico-det": Source((0.05, 0.12), exclusive=False).add(hico_det, merge=True),
        "v-coco": Source((0.02, 0.05), exclusive=False).add(v_coco),
        "counts": Source((0.5, 0), Habit.CROWD, counts),
        "sense": Source((0.05, 0), triplets=sense),
        "borrowed": borrow_boxes(counts + sense, Source().add([*vrd, *described, *scenes]), 0.3),
    }


def untrained_model(things: Things) -> tuple[Config, SceneGraphModel]:
    """With OWL-ViT's weights and the default words."""
    vocabulary = Vocabulary(tuple(things.default), tuple(listed(PREDICATES)), tuple(things.stuff))
    cfg = load_config("layout_owl_finetune", OPTIONS)
    cfg.model.update(
        num_classes=len(vocabulary.entities), num_predicates=len(vocabulary.predicates)
    )
    model = MODELS.build(cfg.model).eval()
    model.set_vocabulary(vocabulary, [1] * len(vocabulary.predicates))
    model.learnt_from = LEARNT_FROM
    own = {"detector.encoder.names": torch.tensor(embed(vocabulary.entities))}
    model.load_state_dict(model.state_dict() | builtin.frozen_weights() | own)
    return cfg, model


def build(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    cfg, model = untrained_model(things := Things())
    photographs = formats.read(args.vrd_photographs, "train", holdout=args.holdout)
    paths = [photographs.picture_path(index) for index in range(len(photographs))]
    vrd = {path.name: graph for path, graph in zip(paths, photographs, strict=True)}
    described = {str(g.file_name): g for g in formats.read(PHOTOGRAPHS) if g.file_name in vrd}
    if len(described) < len(vrd):
        raise SystemExit(f"{PHOTOGRAPHS} has no labels for {min(vrd.keys() - described.keys())}")
    sources = read_sources(args, photographs, [*described.values()], things)

    counts = name_counts((sources[name], weight) for name, weight in COUNTED.items())
    classes, calibrator = photographs.vocabulary.entities, model.detector.calibrator
    names = reference_names(classes, described, counts, things, cfg.model.detector.calibrator)
    calibrator.references.copy_(torch.tensor(embed(tuple(names))))
    args.cache.mkdir(parents=True, exist_ok=True)
    views = [*read_views(model, paths, args.cache)]
    frequencies = torch.tensor([float(counts[name]) for name in names])
    calibrator.traits.copy_(name_traits(calibrator.references, frequencies, views))
    tasks = exact_task(classes, vrd, repeats=2), *open_tasks(described, counts, things)
    data = [example for task in tasks for example in examples(model.detector, views, task)]
    train_calibrator(calibrator, data)
    train_prior(model.relation_head.prior, [*sources.values()], things, args.steps)

    frozen = builtin.frozen_weights()
    # Half precision halves the file, and changes no score in its first three digits.
    weights = {name: t.half() for name, t in model.state_dict().items() if name not in frozen}
    with replacing(args.out) as partial:
        partial.write_bytes(save(weights, make_header(cfg, model)))
    print(f"Wrote {args.out} ({args.out.stat().st_size / 1e6:.1f} MB)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("vrd_photographs", type=Path, help="a folder in VRD's layout, with photographs")
    add("vrd_labels", type=Path, help="another, which needs none")
    add("hico_det", type=Path, help="HICO-DET's training labels, in any format that mmsgg reads")
    add("v_coco", type=Path, help="V-COCO's, likewise")
    add("triplet_counts", type=Path, help="VG150's training triplets, as a gzipped CSV file")
    add("--cache", type=Path, default=Path("work_dirs/built-in"), help="for encoded photographs")
    add("--holdout", type=float, help="leave this share of the photographs out, to choose settings")
    add("--steps", type=int, default=4000, help="of training the prior")
    add("--out", type=Path, default=builtin.FILE)
    build(parser.parse_args())


if __name__ == "__main__":
    main()
