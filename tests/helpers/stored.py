"""The files of tests/fixtures, and changed copies of them."""

import json
import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from mmsgg.config.loading import load_config
from mmsgg.engine.runs import use_data
from mmsgg.formats.pictures import read_picture
from mmsgg.modelfile.loading import read_model
from mmsgg.modelfile.safe_config import stored_pipeline

V1 = Path(__file__).parents[1] / "fixtures/v1"
MODEL, CHECKPOINT = V1 / "model.safetensors", V1 / "iter_297.pth"


def stored_run(work_dir, data=V1, **overrides):
    """The config of the run that wrote the files."""
    cfg = load_config(V1 / "config.py")
    cfg.merge_from_dict({"work_dir": str(work_dir)} | overrides)
    use_data(cfg, data)
    return cfg


def changed_model(path, change):
    """Writes the model file after `change(header, weights)`, in which the header is parsed."""
    with safe_open(MODEL, "pt") as file:
        header = {key: json.loads(value) for key, value in sorted(file.metadata().items())}
        weights = file.get_tensors()
    change(header, weights)
    save_file(weights, path, {key: json.dumps(value) for key, value in header.items()})
    return path


def changed_checkpoint(path, change):
    change(content := torch.load(CHECKPOINT, weights_only=True))
    torch.save(content, path)
    return path


def load_and_run(path):
    """The relation scores that a model file or a checkpoint gives for one picture."""
    stored = read_model(path)
    model, pipeline = stored.build(), stored_pipeline(stored)
    packed = pipeline({"img": read_picture(V1 / "images/a.png"), "img_id": "a"})
    with stored.naming_faults("does not run"):
        (sample,) = model.test_step({key: [value] for key, value in packed.items()})
    return np.array(sample.pred_relations.scores.tolist())


@contextmanager
def memory_cap(extra=1 << 30):
    """Makes allocations fail once this process has grown by `extra` bytes. Linux only."""
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + extra, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
