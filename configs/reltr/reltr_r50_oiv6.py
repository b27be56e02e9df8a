# RelTR on Open Images V6: 150 epochs from an ImageNet backbone, on eight GPUs with two images each.
# `mmsgg convert` takes the authors' checkpoint0149_oi.pth with this config.
# Their annotations have 288 of the 601 classes; training takes the number from the data.
_base_ = [
    "../_base_/models/reltr_r50.py",
    "../_base_/datasets/oiv6_detr.py",
    "../_base_/schedules/detector_150e.py",
    "../_base_/default_runtime.py",
]

model = dict(
    num_classes=288,
    num_predicates=30,
    relation_head=dict(predicates_per_query=2, spare_predicates=1),
)
train_dataloader = dict(batch_size=2)
auto_scale_lr = dict(base_batch_size=16)

converter = dict(type="RelTRConverter", vocabulary="oiv6")
