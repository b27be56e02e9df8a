# EGTR on Open Images V6. Train or convert deformable-detr_r50_oiv6 first. `mmsgg convert` takes
# the authors' released model with this config.
_base_ = [
    "../_base_/models/egtr_r50.py",
    "../_base_/datasets/oiv6_detr.py",
    "../_base_/schedules/egtr.py",
    "../_base_/default_runtime.py",
]

model = dict(
    num_classes=601,
    num_predicates=30,
    pretrained=dict(
        _delete_=True,
        type="EarlierStage",
        path="work_dirs/deformable-detr_r50_oiv6/model.safetensors",
    ),
    relation_head=dict(loss_relation=dict(connectivity_weight=90.0, hardest_unmatched=False)),
)
train_dataloader = dict(batch_size=4, dataset=dict(one_predicate_per_pair=True))

converter = dict(type="EGTRConverter", vocabulary="oiv6")
