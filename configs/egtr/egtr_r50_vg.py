# EGTR on Visual Genome. Train or convert deformable-detr_r50_vg first. `mmsgg convert` takes
# the authors' released model with this config.
_base_ = [
    "../_base_/models/egtr_r50.py",
    "../_base_/datasets/vg_detr.py",
    "../_base_/schedules/egtr.py",
    "../_base_/default_runtime.py",
]

model = dict(
    num_classes=150,
    num_predicates=50,
    pretrained=dict(
        _delete_=True,
        type="EarlierStage",
        path="work_dirs/deformable-detr_r50_vg/model.safetensors",
    ),
)
train_dataloader = dict(batch_size=4)

converter = dict(type="EGTRConverter", vocabulary="vg150")
