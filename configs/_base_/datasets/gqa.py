# GQA with its full vocabulary, as SGTR uses it. This is not GQA-200.
_base_ = "benchmark_600.py"

data_root = "data/gqa"
filters = dict(
    drop_empty_boxes=True,
    drop_negative_boxes=True,
    drop_predicates=["to the left of", "to the right of"],
    drop_unrelated_images=True,
)

train_dataloader = dict(dataset=dict(data_root=data_root, filters=filters))
val_dataloader = dict(dataset=dict(data_root=data_root, filters=filters))
test_dataloader = dict(dataset=dict(data_root=data_root, filters=filters))
