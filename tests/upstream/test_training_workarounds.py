import warnings
from copy import deepcopy

import pytest
import torch
from mmengine.dist import get_backend, get_world_size

from mmsgg.cli.launch import _free_port
from mmsgg.errors import InputError
from mmsgg.upstream import distributed
from mmsgg.upstream.recomputing import recompute_activations
from tests.helpers.panoptic import masked_sample, panoptic_model
from tests.helpers.tiny import batch, losses


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, MMEngine's own path is used")
@pytest.mark.parametrize("launcher", distributed.VARIABLES)
def test_every_launcher_starts_on_cpus(launcher, monkeypatch):
    env = dict(zip(distributed.VARIABLES[launcher], "010", strict=True))
    env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_free_port())}
    for name, value in (env | {"GLOO_SOCKET_IFNAME": "lo"}).items():
        monkeypatch.setenv(name, value)
    distributed.join_ranks(launcher, {"backend": "nccl"})
    try:
        assert (get_backend(), get_world_size()) == ("gloo", 1)
        distributed.wrap_for_cpu(torch.nn.Linear(1, 1), {})(torch.ones(1)).backward()
    finally:
        torch.distributed.destroy_process_group()


def test_a_launcher_that_did_not_launch_is_an_error(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(InputError, match="--launcher pytorch needs the variable RANK"):
        distributed.join_ranks("pytorch", {})


def test_gpus_get_nccl(monkeypatch):
    calls = []
    monkeypatch.setattr(distributed, "get_device", lambda: "cuda")
    monkeypatch.setattr(distributed, "init_dist", lambda *a, **k: calls.append((a, k)))
    for name, value in zip(distributed.VARIABLES["pytorch"], "141", strict=True):
        monkeypatch.setenv(name, value)
    distributed.join_ranks("pytorch", {"backend": "nccl"})
    assert calls == [(("pytorch",), {"backend": "nccl", "timeout": 3600})]


def test_recomputing_keeps_fewer_activations_and_the_same_gradients():
    data, results = batch(masked_sample("a", 3, [(0, 1, 2)])), []
    for patterns in (), ["detector.backbone", "detector.*.pixel_decoder.encoder.layers.*"]:
        model, kept = panoptic_model(), []
        recompute_activations(model, patterns)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor, kept=kept: kept.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            total = sum(losses(model, deepcopy(data)).values())
        total.backward()
        results.append((sum(kept), [parameter.grad for parameter in model.parameters()]))
    assert results[1][0] < 0.8 * results[0][0]
    torch.testing.assert_close(results[0][1], results[1][1])
    with pytest.raises(InputError, match="has no module 'backbone'"):
        recompute_activations(model, "backbone")


def test_the_meshgrid_warning_is_hidden():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = panoptic_model()
        torch.set_warn_always(True)
        try:
            losses(model, batch(masked_sample("a", 1)))
        finally:
            torch.set_warn_always(False)
    assert not [each for each in caught if "meshgrid" in str(each.message)]
