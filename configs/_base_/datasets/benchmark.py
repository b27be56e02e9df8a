# The loaders that the benchmarks share. Each adds its folder, its pipelines and its own filters.
_data = dict(type="SceneGraphDataset", filters=dict(drop_unrelated_images=True))
_workers = dict(num_workers=2, persistent_workers=True)
_in_order = dict(type="SeededSampler", shuffle=False, round_up=False)

train_dataloader = dict(
    batch_size=2,
    **_workers,
    sampler=dict(type="SeededSampler", shuffle=True),
    # Upright and wide images go in separate batches, which then need less padding.
    batch_sampler=dict(type="AspectRatioBatchSampler"),
    dataset=dict(**_data, split="train", one_predicate_per_pair=False),
)
val_dataloader = dict(
    batch_size=1, **_workers, sampler=_in_order, dataset=dict(**_data, split="val", test_mode=True)
)
test_dataloader = dict(
    batch_size=1, **_workers, sampler=_in_order, dataset=dict(**_data, split="test", test_mode=True)
)
val_evaluator = dict(type="SceneGraphMetric", protocol="vg")
test_evaluator = dict(type="SceneGraphMetric", protocol="vg")
del _data, _workers, _in_order
