from copy import deepcopy

from mmengine.config import Config

from mmsgg.config.loading import load_config


def test_a_dumped_config_reads_back_the_same_without_yapf(tmp_path, monkeypatch):
    monkeypatch.setattr("mmengine.config.config.FormatCode", None)
    cfg = load_config("dsgg_r50_vg", {"work_dir": "it's a \\ folder/图"})
    deepcopy(cfg).dump(tmp_path / "dumped.py")
    assert Config.fromfile(tmp_path / "dumped.py").to_dict() == cfg.to_dict()
