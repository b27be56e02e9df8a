# SGTR on GQA. Train detr_r101_gqa first.
# No settings are published for it, so these are those of Visual Genome.
_base_ = [
    "../_base_/models/sgtr_r101.py",
    "../_base_/datasets/gqa.py",
    "../_base_/schedules/sgtr.py",
    "../_base_/default_runtime.py",
]

model = dict(
    num_classes=1703,
    num_predicates=311,
    pretrained=dict(
        _delete_=True, type="EarlierStage", path="work_dirs/detr_r101_gqa/model.safetensors"
    ),
)
train_dataloader = dict(batch_size=6, dataset=dict(one_predicate_per_pair=True))
# SGTR overfits long before its last step, so the model is the step that validates best.
default_hooks = dict(checkpoint=dict(save_best="ngmR@100"))
