"""No test here touches a GPU: torch's answers and nvidia-smi are stand-ins."""

import pkgutil

import pytest
import torch
from mmengine.device import get_device
from mmengine.device import utils as mmengine_device
from mmengine.utils.dl_utils import misc, mmcv_full_available

from mmsgg.cli import main
from mmsgg.config.loading import load_config
from mmsgg.engine import devices
from mmsgg.engine.training import train
from mmsgg.errors import InputError
from mmsgg.models import SceneGraphModel
from mmsgg.upstream.compiled_ops import has_compiled_ops, supply_find_loader
from tests.helpers.stored import V1, stored_run

PIP_TORCH = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets what nvidia-smi prints, what torch sees, and how many processes were launched."""

    def describe(smi=None, gpus=0, capability=(8, 0), processes=1, build="13.0"):
        if smi:
            (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{smi}'\n")
            (tmp_path / "nvidia-smi").chmod(0o755)
        answers = {"is_available": gpus > 0, "device_count": gpus, "current_device": 0}
        answers |= {"get_device_name": "Card", "get_device_capability": capability}
        for name, answer in (answers | {"get_arch_list": PIP_TORCH, "set_device": None}).items():
            monkeypatch.setattr(torch.cuda, name, lambda *args, answer=answer: answer)
        monkeypatch.setattr(torch.version, "cuda", build)
        sizes = dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), processes)
        for name, value in (sizes | {"RANK": 0, "LOCAL_RANK": 0}).items():
            monkeypatch.setenv(name, str(value))
        return "pytorch" if processes > 1 else "none"

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(mmengine_device, "DEVICE", get_device())
    return describe


@pytest.mark.parametrize(
    ("has", "wanted", "line"),
    [
        ({}, None, "CPU (no GPU in sight)"),
        ({"processes": 4}, None, "CPU (no GPU in sight), 4 processes"),
        ({"smi": "Tesla V100, 535.1"}, "cpu", "CPU"),
        ({"gpus": 2}, "cpu", "CPU"),
        ({"gpus": 2, "capability": (8, 9)}, None, "cuda:0 (Card)"),
        ({"gpus": 2}, "cuda:1", "cuda:1 (Card)"),
        ({"gpus": 4, "processes": 2}, None, "cuda:0 (Card), cuda:1 (Card), 2 processes"),
    ],
)
def test_the_device_is_chosen_and_named(machine, has, wanted, line):
    assert devices.choose_device(wanted, machine(**has)) == f"Device: {line}"
    assert line.lower().startswith(get_device())


@pytest.mark.parametrize(
    ("has", "wanted", "message"),
    [
        ({"smi": "A100, 535.1"}, None, "A100, whose driver is 535.1.*driver for CUDA 13.0"),
        ({"smi": "A100, 580.1", "build": None}, None, "built without CUDA"),
        ({"smi": "NVML: Driver/library version mismatch"}, None, "restart it"),
        ({"gpus": 1, "capability": (7, 0)}, None, r"no kernels .* 7\.0\).*CUDA 12\.6"),
        ({"gpus": 2, "processes": 4}, None, "4 processes need 4 GPUs, and this machine shows 2"),
        ({"gpus": 2, "processes": 2}, "cuda:1", "CUDA_VISIBLE_DEVICES"),
        ({"gpus": 2}, "cuda:2", "numbered from 0 to 1"),
        ({}, "cuda", "finds no NVIDIA GPU"),
        ({}, "mps", "takes cpu, cuda or cuda:N"),
    ],
)
def test_a_run_does_not_fall_back_to_the_cpu(machine, has, wanted, message):
    with pytest.raises(InputError, match=message):
        devices.choose_device(wanted, machine(**has))


def test_hidden_gpus_are_left_alone(machine, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.choose_device(None, machine("A100, 535.1")).startswith("Device: CPU")


def test_the_command_stops_at_an_unusable_gpu(machine, tmp_path, capsys):
    machine("A100, 535.1")
    assert (
        main(["train", str(V1 / "config.py"), "--data", str(V1), "--work-dir", str(tmp_path)]) == 1
    )
    assert "pass --device cpu" in capsys.readouterr().err


def test_a_mac_trains_on_its_cpu_and_says_so_first(machine, tmp_path, monkeypatch, capsys):
    machine()
    monkeypatch.setattr(devices, "_MMENGINES_CHOICE", "mps")
    monkeypatch.setattr(mmengine_device, "DEVICE", "mps")
    assert train(stored_run(tmp_path, **{"train_cfg.max_epochs": 1}))["images"] == 1
    assert capsys.readouterr().out.startswith(
        "Device: CPU (MMEngine cannot train on Apple's mps)\n"
    )
    assert get_device() == "mps"


def test_a_lack_of_memory_names_the_options_that_help(tmp_path, monkeypatch):
    monkeypatch.setattr(
        SceneGraphModel, "loss", lambda *args: torch.empty(2**60, dtype=torch.uint8)
    )
    with pytest.raises(InputError, match=r"(?s)out of \w+ memory.*--amp.*\[detector\.backbone\]"):
        train(stored_run(tmp_path))
    with (
        pytest.raises(torch.OutOfMemoryError) as caught,
        devices.on_device(load_config("dsgg_swin-l_psg")),
    ):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has")
    assert "2.00 GiB more" in str(caught.value) and "stages.*.blocks.*" in str(caught.value)


def test_mmengine_does_without_the_function_that_python_3_14_removed(monkeypatch):
    monkeypatch.delattr(pkgutil, "find_loader", raising=False)
    monkeypatch.setattr(misc, "pkgutil", pkgutil)
    supply_find_loader()
    assert mmcv_full_available() == has_compiled_ops()
