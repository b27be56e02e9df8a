# SGTR on Open Images V6. Train detr_r101_oiv6 first.
_base_ = [
    "../_base_/models/sgtr_r101.py",
    "../_base_/datasets/oiv6.py",
    "../_base_/schedules/sgtr.py",
    "../_base_/default_runtime.py",
]

model = dict(
    num_classes=601,
    num_predicates=30,
    pretrained=dict(
        _delete_=True, type="EarlierStage", path="work_dirs/detr_r101_oiv6/model.safetensors"
    ),
    fixed=[],
    detector=dict(bbox_head=dict(loss_bbox=dict(loss_weight=5.0), loss_iou=dict(loss_weight=2.0))),
    relation_head=dict(
        detach_features=False,
        # The authors' evaluator scores each node's two best predicates.
        predicates_per_node=2,
        pool_predicates=False,
        assigner=dict(
            top_k=40,
            match_costs=[
                dict(type="PredicateCost", weight=1.0),
                dict(type="CentreCost", weight=1.0),
                dict(type="EndClassCost", weight=0.5),
                dict(type="EndL1Cost", weight=0.6),
                dict(type="EndGIoUCost", weight=1.25),
            ],
        ),
        loss_predicate=dict(_delete_=True, type="PredicateCrossEntropy", background_weight=0.08),
        loss_ends=dict(l1_weight=0.3, giou_weight=0.3),
    ),
)
train_dataloader = dict(batch_size=6, dataset=dict(one_predicate_per_pair=True))

optim_wrapper = dict(optimizer=dict(lr=1e-4))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=300),
    dict(type="MultiStepLR", milestones=[60_000, 110_000], by_epoch=False),
]
# SGTR overfits long before its last step, so the model is the step that validates best.
default_hooks = dict(checkpoint=dict(save_best="score_wtd"))
