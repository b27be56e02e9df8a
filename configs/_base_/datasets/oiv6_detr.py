# Open Images V6 as RelTR and EGTR see it: with the same pipelines as Visual Genome.
_base_ = "vg_detr.py"

data_root = "data/oiv6"

train_dataloader = dict(dataset=dict(data_root=data_root))
val_dataloader = dict(dataset=dict(data_root=data_root))
test_dataloader = dict(dataset=dict(data_root=data_root))
val_evaluator = dict(protocol="oiv6")
test_evaluator = dict(protocol="oiv6")
