# EGTR's first stage on Visual Genome: Deformable DETR alone. `mmsgg convert` takes the authors'
# released detector with this config.
_base_ = [
    "../../_base_/models/deformable-detr_r50.py",
    "../../_base_/datasets/vg_detr.py",
    "../../_base_/schedules/egtr_detector.py",
    "../../_base_/default_runtime.py",
]

model = dict(
    num_classes=150,
    num_predicates=50,
    relation_head=dict(type="NoRelations"),
    decoder=dict(type="GraphDecoder"),
)

# This stage has DETR's crop too.
train_pipeline = _base_.train_pipeline
train_pipeline[3] = dict(
    type="RandomChoice", transforms=[[_base_.resize], [*_base_.crop, _base_.resize]]
)
train_dataloader = dict(batch_size=4, dataset=dict(pipeline=train_pipeline))
val_evaluator = dict(entity_ap=True)
test_evaluator = dict(entity_ap=True)

converter = dict(type="EGTRDetectorConverter", vocabulary="vg150")
