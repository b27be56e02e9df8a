"""Untrained model files and pictures, for tests of inference."""

import json

import numpy as np
import torch
from PIL import Image

from mmsgg.config.loading import load_config
from mmsgg.graph import Vocabulary
from mmsgg.modelfile.loading import save_model
from mmsgg.modelfile.safe_config import stored_pipeline
from tests.helpers.tiny import build

CLASSES = ("<script>alert(1)</script>", 'say "hi"', "$x^$", "=1+1", "马", "plain")
PREDICATES = ("<b>", "=cmd()", "骑", "$", "a'b", "on", "under", "near", "behind")


def model_file(path, name="dsgg_tiny_shapes", model=None, cfg=None):
    """A tiny model with awkward names, and noisy weights so that no two scores are alike."""
    cfg = cfg or load_config(name)
    cfg.model = model or cfg.model
    built = build(cfg.model)
    with torch.no_grad():
        for weight in built.parameters():
            weight += 0.05 * torch.randn_like(weight)
    classes = (*CLASSES, *map(str, range(built.num_classes)))[: built.num_classes]
    predicates = (*PREDICATES, *map(str, range(built.num_predicates)))[: built.num_predicates]
    built.set_vocabulary(Vocabulary(classes, predicates), range(1, built.num_predicates + 1))
    save_model(path, cfg, built)
    return path


def picture(width=80, height=60, seed=0):
    """Smooth random colours."""
    coarse = np.random.default_rng(seed).integers(256, size=(4, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR)


def saved(path, *size, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture(*size, **options).save(path, format=None if path.suffix else "PNG")
    return path


def lines(folder):
    return [json.loads(line) for line in (folder / "graphs.jsonl").read_bytes().splitlines()]


def assert_same_graph(a, b, tolerance=1e-4):
    assert [e.label for e in a.entities] == [e.label for e in b.entities]
    triplets = [[(r.subject, r.predicate, r.object) for r in g.relations] for g in (a, b)]
    assert triplets[0] == triplets[1] != []
    boxes = [[e.bbox for e in g.entities] for g in (a, b)]
    np.testing.assert_allclose(*boxes, atol=100 * tolerance)
    np.testing.assert_allclose(*([r.score for r in g.relations] for g in (a, b)), rtol=tolerance)


def as_batch(infer, image):
    """What a loader gives for one image, through mmdet's own transforms."""
    packed = stored_pipeline(infer.backend.header)({"img": np.array(image)})
    return {name: [value] for name, value in packed.items()}
