# The best recipe for your own labels. It starts from the built-in model:
# mmsgg train layout_owl_finetune --data DIR
_base_ = [
    "../_base_/models/owl-vit_built-in.py",
    "../_base_/datasets/own.py",
    "../_base_/schedules/short.py",
    "../_base_/default_runtime.py",
]

model = dict(
    type="SceneGraphModel",
    # VRD's sizes. Training takes the real ones from the data.
    num_classes=100,
    num_predicates=70,
    data_preprocessor=dict(
        type="DetDataPreprocessor", mean=[122.771, 116.746, 104.094], std=[68.5, 66.632, 70.323]
    ),
    pretrained=dict(type="HubOwlViT", repo="google/owlvit-base-patch32"),
    detector=dict(type="OwlViT", num_queries=128),
    adapter=dict(type="OwlViTAdapter", cache_gb=4.0),
    hypotheses=dict(type="TopLabels", count=50),
    relation_head=dict(type="LayoutHead"),
    frozen=["relation_head.layout"],
    decoder=dict(type="GraphDecoder"),
)
default_hooks = dict(
    layout=dict(type="LayoutHook"),
    checkpoint=dict(interval=0, iter_interval=200),
)

# No augmentation, so that each image is encoded once.
pipeline = [
    dict(type="LoadPicture"),
    dict(type="LoadSceneGraph"),
    dict(type="Resize", scale=(768, 768), keep_ratio=False, backend="pillow"),
    dict(type="PackSceneGraph"),
]
train_dataloader = dict(batch_size=8, dataset=dict(pipeline=pipeline))
val_dataloader = dict(dataset=dict(pipeline=pipeline))
test_dataloader = dict(dataset=dict(pipeline=pipeline))

# The model is scored once, at the end: encoding held-out images costs more than an epoch.
train_cfg = dict(max_epochs=6, min_iters=150, val_interval=1000)
optim_wrapper = dict(
    type="Bf16OptimWrapper",
    optimizer=dict(lr=1e-3, weight_decay=0.05),
    clip_grad=dict(max_norm=1.0),
)
