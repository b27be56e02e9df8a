# RelTR on Visual Genome: 150 epochs from an ImageNet backbone, on eight GPUs with two images each.
# `mmsgg convert` takes the authors' checkpoint0149.pth with this config.
_base_ = [
    "../_base_/models/reltr_r50.py",
    "../_base_/datasets/vg_detr.py",
    "../_base_/schedules/detector_150e.py",
    "../_base_/default_runtime.py",
]

model = dict(num_classes=150, num_predicates=50)
train_dataloader = dict(batch_size=2)
auto_scale_lr = dict(base_batch_size=16)

converter = dict(type="RelTRConverter", vocabulary="vg150")
