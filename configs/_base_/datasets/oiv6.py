# Open Images V6: 601 entity classes and 30 predicates.
_base_ = "benchmark_600.py"

data_root = "data/oiv6"

# SGTR's sizes: a shorter side of 480 to 720, and a longer one of at most 1000.
scales = [(side, 1000) for side in range(480, 721, 24)]
train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[3].scales = scales
test_pipeline[2].scale = (1000, 720)

train_dataloader = dict(dataset=dict(data_root=data_root, pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(data_root=data_root, pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(data_root=data_root, pipeline=test_pipeline))
val_evaluator = dict(protocol="oiv6")
test_evaluator = dict(protocol="oiv6")
