"""Trains the built-in model, and writes its trained part into the package."""

import argparse
from collections import Counter
from pathlib import Path

import torch
from builtin.borrowing import borrow_boxes
from builtin.detection import name_calibrator, read_photographs, train_calibrator
from builtin.labels import Source, Things, read_counts
from builtin.relations import train_prior
from safetensors.torch import save

from mmsgg import formats
from mmsgg.config.loading import load_config
from mmsgg.graph import Annotations, Vocabulary
from mmsgg.graph.files import replacing
from mmsgg.inference.words.predicates import listed
from mmsgg.inference.words.text import embed
from mmsgg.modelfile import builtin
from mmsgg.modelfile.loading import make_header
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
    "model.hypotheses.count": 100,
}


def read_sources(
    args: argparse.Namespace, photographs: Annotations, things: Things
) -> list[Source]:
    """All labels, VRD's first. The weights were chosen on held-out ones."""
    vrd = Source((0.25, 0.6)).add(formats.read(args.vrd_labels)).add(photographs)
    counts, sense = read_counts(args.triplet_counts), things.common_sense()
    return [
        vrd,
        Source((0.07, 0.2), exclusive=False).add(formats.read(args.hico_det), merge=True),
        Source((0.03, 0.08), exclusive=False).add(formats.read(args.v_coco)),
        Source((0.55, 0), counts),
        Source((0.1, 0), sense),
        borrow_boxes(counts + sense, vrd, 0.3),
    ]


def reference_names(
    sources: list[Source], things: Things, size: int
) -> tuple[list[str], torch.Tensor]:
    """All names in `things` and in triplets, repeated to fill `size` rows, and their counts."""
    counts: Counter[str] = Counter()
    for source in sources:
        for (subject, _, object_), count in source.triplets.items():
            counts[subject] += count
            counts[object_] += count
    names = sorted({name for names in things.alike.values() for name in names} | {*counts})
    assert len(names) <= size, f"num_references must be at least {len(names)}"
    names = (2 * names)[:size]
    return names, torch.tensor([float(counts[name]) for name in names])


def build(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    things, photographs = (
        Things(),
        formats.read(args.vrd_photographs, "train", holdout=args.holdout),
    )
    vocabulary = Vocabulary(tuple(things.default), tuple(listed(PREDICATES)), tuple(things.stuff))
    cfg = load_config("layout_owl_finetune", OPTIONS)
    cfg.model.update(
        num_classes=len(vocabulary.entities), num_predicates=len(vocabulary.predicates)
    )
    model = MODELS.build(cfg.model).eval()
    model.set_vocabulary(vocabulary, [1] * len(vocabulary.predicates))
    model.learnt_from = LEARNT_FROM
    own = {"detector.encoder.names": torch.tensor(embed(vocabulary.entities))}
    frozen = builtin.frozen_weights()
    model.load_state_dict(model.state_dict() | frozen | own)

    sources = read_sources(args, photographs, things)
    calibrator = model.detector.calibrator
    references, counts = reference_names(sources[:-1], things, len(calibrator.references))
    name_calibrator(calibrator, photographs.vocabulary.entities, references)
    args.cache.mkdir(parents=True, exist_ok=True)
    train_calibrator(calibrator, read_photographs(model, photographs, args.cache), counts)
    train_prior(model.relation_head.prior, sources, things, args.steps)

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
