# The head and decoder of dsgg_r50_finetune on frozen OWL-ViT, for comparing heads on one detector.
_base_ = "../freq_owl_finetune.py"

model = dict(
    relation_head=dict(
        type="DSGGHead",
        hidden_dims=128,
        relation_filter=dict(type="RelationFilter"),
        assigner=dict(type="AnchoredAssigner"),
        loss_relation=dict(type="DenseFocalLoss", loss_weight=1.0),
        pair_inputs=[dict(type="BoxGeometry")],
    ),
    decoder=dict(entity_power=0.5),
)
