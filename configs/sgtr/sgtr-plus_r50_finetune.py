# SGTR+ for a few hundred labelled images and no GPU:
# mmsgg train sgtr-plus_r50_finetune --data DIR
_base_ = [
    "../_base_/models/detr_r50_coco-frozen.py",
    "../_base_/datasets/own.py",
    "../_base_/schedules/short.py",
    "../_base_/default_runtime.py",
]

model = dict(
    # VRD's sizes. Training takes the real ones from the data.
    num_classes=100,
    num_predicates=70,
    relation_head=dict(
        type="SGTRHead",
        num_queries=150,
        num_encoder_layers=0,
        num_decoder_layers=1,
        layer_cfg=dict(num_heads=4, feedforward_dims=256, dropout=0.1),
        queries=dict(type="BlankQueries"),
        anchors=dict(type="PairAnchors"),
        decoder_layer=dict(type="StructuralLayer", indicator=dict(type="RoILookup", size=3)),
        copied_layers=1,
        neck=dict(
            type="UnifiedAssembler", temperature=dict(initial=0.05, rate=10.0), centre_boxes=True
        ),
        assigner=dict(
            type="TripletAssigner",
            top_k=0,
            min_overlap=0.4,
            match_costs=[
                dict(type="EndClassCost", weight=1.0, base=4.0),
                dict(type="EndL1Cost", weight=2.0),
                dict(type="EndGIoUCost", weight=4.0, base=2.0),
            ],
        ),
        loss_predicate=dict(type="PredicateCrossEntropy", background_weight=0.1, loss_weight=3.0),
        loss_ends=dict(type="TripletEndLoss"),
    ),
    decoder=dict(type="GraphDecoder"),
)

train_cfg = dict(max_epochs=10, val_interval=5)
optim_wrapper = dict(
    type="Bf16OptimWrapper",
    optimizer=dict(lr=2e-4),
    paramwise_cfg=dict(
        custom_keys={
            "relation_head": dict(lr_mult=4),
            "detector.bbox_head.fc_cls": dict(lr_mult=10),
        }
    ),
)
