# The first stage on Open Images V6: DETR alone.
_base_ = [
    "../../_base_/models/detr_r101_alone.py",
    "../../_base_/datasets/oiv6.py",
    "../../_base_/schedules/detector_150e.py",
    "../../_base_/default_runtime.py",
]

model = dict(num_classes=601, num_predicates=30)
train_dataloader = dict(batch_size=6)
val_evaluator = dict(entity_ap=True)
test_evaluator = dict(entity_ap=True)
