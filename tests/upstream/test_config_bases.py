import pytest

from mmsgg.config.loading import load_config
from mmsgg.errors import InputError


def inherit(folder, bases):
    (folder / "mine.py").write_text(f"_base_ = {bases!r}")
    return load_config(folder / "mine.py")


@pytest.mark.parametrize("base", ["mmsgg::dsgg_r50_vg", "mmsgg::dsgg/dsgg_r50_vg.py"])
def test_a_base_may_come_from_the_package(base, tmp_path):
    assert inherit(tmp_path, base).to_dict() == load_config("dsgg_r50_vg").to_dict()


def test_our_parts_mix_with_mmdets_and_the_users_own(tmp_path):
    (tmp_path / "dsgg_r50_vg.py").write_text("mine = True")
    bases = "mmsgg::_base_/datasets/vg.py", "mmdet::_base_/models/retinanet_r50_fpn.py"
    cfg = inherit(tmp_path, [*bases, "dsgg_r50_vg.py"])
    assert (cfg.mine, cfg.model.type) == (True, "RetinaNet")
    assert cfg.test_dataloader == load_config("dsgg_r50_vg").test_dataloader


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ("dsgg_r50_finetun", r"mine\.py: _base_: .* did you mean 'dsgg_r50_finetune'"),
        ("mmsgg::_base_/vg.py", r"mine\.py cannot be read: .*configs/_base_/vg\.py"),
    ],
)
def test_a_base_that_does_not_exist_is_named(base, message, tmp_path):
    with pytest.raises(InputError, match=message):
        inherit(tmp_path, base)
