# EGTR's first stage on Open Images V6, with the recipe of Visual Genome.
_base_ = "deformable-detr_r50_vg.py"

model = dict(num_classes=601, num_predicates=30)

data_root = "data/oiv6"
train_dataloader = dict(dataset=dict(data_root=data_root))
val_dataloader = dict(dataset=dict(data_root=data_root))
test_dataloader = dict(dataset=dict(data_root=data_root))
val_evaluator = dict(protocol="oiv6")
test_evaluator = dict(protocol="oiv6")

converter = dict(vocabulary="oiv6")
