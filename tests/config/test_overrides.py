import pytest

from mmsgg.config.loading import load_config
from mmsgg.errors import InputError


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("train_cfg.max_epoch", "did you mean 'max_epochs'"),
        ("optim_wrapper.optimizer.learning_rate", "optimizer.learning_rate"),
        ("model.relation_hed.hidden_dims", "did you mean 'relation_head'"),
        ("model.decoder.logit_adjust", "did you mean 'logit_adjust_tau'"),
        ("model.detector.decoder.num_layer", "did you mean 'num_layers'"),
        ("train_dataloader.batchsize", "did you mean 'batch_size'"),
        ("train_dataloader.dataset.pipeline.2.scal", "did you mean 'scale'"),
        ("randomnes.seed", "did you mean 'randomness'"),
        ("param_scheduler.7.end", "param_scheduler.7.end"),
        ("lr", "unknown key 'lr'"),
    ],
)
def test_a_misspelt_key_is_refused_by_name(key, message):
    with pytest.raises(InputError, match=message):
        load_config("dsgg_tiny_shapes", {key: 1})


@pytest.mark.parametrize(
    "key",
    [
        "train_cfg.max_iters",
        "train_cfg.val_begin",
        "optim_wrapper.accumulative_counts",
        "optim_wrapper.optimizer.eps",
        "optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mult",
        "optim_wrapper.paramwise_cfg.dwconv_decay_mult",
        "model.decoder.nms_iou",
        "model.detector.backbone.with_cp",
        "model.detector.decoder.layer_cfg.ffn_cfg.ffn_drop",
        "train_dataloader.num_workers",
        "train_dataloader.dataset.holdout",
        "default_hooks.checkpoint.max_keep_ckpts",
        "val_evaluator.entity_ap",
        "randomness.deterministic",
        "work_dir",
    ],
)
def test_a_new_key_that_its_component_takes_is_set(key):
    value = load_config("dsgg_tiny_shapes", {key: 7})
    for part in key.split("."):
        value = value[part]
    assert value == 7


def test_imports_that_would_come_too_late_are_refused():
    with pytest.raises(InputError, match="unknown key 'custom_imports'"):
        load_config("dsgg_tiny_shapes", {"custom_imports.imports": ["my_head"]})


def test_a_swapped_component_is_checked_too():
    with pytest.raises(InputError, match="'AnchorAssigner', which is not registered"):
        load_config("dsgg_tiny_shapes", {"model.relation_head.assigner.type": "AnchorAssigner"})


def test_an_unknown_config_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean 'dsgg_tiny_shapes'"):
        load_config("dsgg_tiny_shape")


def test_a_broken_config_file_is_named(tmp_path):
    (tmp_path / "mine.py").write_text("model = dict(")
    with pytest.raises(InputError, match=r"mine\.py cannot be read: SyntaxError"):
        load_config(tmp_path / "mine.py")


def test_a_variable_that_nothing_reads_again_is_refused():
    with pytest.raises(InputError, match=r"no effect; set train_dataloader\.dataset\.data_root"):
        load_config("dsgg_r50_psg", {"data_root": "elsewhere"})


@pytest.mark.parametrize(
    ("key", "kind"),
    [("model.decoder.rescoring", "True or False"), ("optim_wrapper.optimizer.lr", "a number")],
)
def test_a_word_is_no_switch_and_no_number(key, kind):
    with pytest.raises(InputError, match=f"{key} takes {kind}, not 'no'"):
        load_config("dsgg_tiny_shapes", {key: "no"})


def test_a_config_may_inherit_a_shipped_one_by_name(tmp_path):
    (tmp_path / "mine.py").write_text('_base_ = "dsgg_tiny_shapes"\nmodel = dict(task="sgcls")')
    assert load_config(tmp_path / "mine.py").model == {
        **load_config("dsgg_tiny_shapes").model,
        "task": "sgcls",
    }


def test_a_datasets_filters_and_vocabulary_can_be_set_where_the_config_has_none():
    options = {"filters.top_classes": 3, "vocabulary.entities": ["cat"]}
    overrides = {f"train_dataloader.dataset.{key}": value for key, value in options.items()}
    dataset = load_config("dsgg_tiny_shapes", overrides).train_dataloader.dataset
    assert (dataset.filters.top_classes, dataset.vocabulary.entities) == (3, ["cat"])
