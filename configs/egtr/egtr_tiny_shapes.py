# EGTR on a tiny Deformable DETR. It learns the built-in scenes from nothing, on a CPU.
_base_ = [
    "../_base_/models/deformable-detr_r50.py",
    "../_base_/datasets/shapes.py",
    "../_base_/schedules/short.py",
    "../_base_/default_runtime.py",
]

_deformable = dict(embed_dims=64, num_heads=4, num_levels=1, dropout=0.0)
_ffn = dict(embed_dims=64, feedforward_channels=128, dropout_layer=None)

model = dict(
    num_classes=6,
    num_predicates=9,
    pretrained=None,
    adapter=dict(type="EGTRAdapter", level=0),
    detector=dict(
        num_queries=16,
        num_feature_levels=1,
        backbone=dict(
            _delete_=True,
            type="ResNet",
            depth=18,
            base_channels=16,
            num_stages=2,
            strides=(1, 2),
            dilations=(1, 1),
            out_indices=(1,),
            norm_eval=False,
        ),
        neck=dict(in_channels=[32], out_channels=64, norm_cfg=dict(num_groups=8), num_outs=1),
        positional_encoding=dict(num_feats=32, temperature=20),
        encoder=dict(num_layers=1, layer_cfg=dict(self_attn_cfg=_deformable, ffn_cfg=_ffn)),
        decoder=dict(
            num_layers=2,
            layer_cfg=dict(
                self_attn_cfg=dict(embed_dims=64, num_heads=4, proj_drop=0.0),
                cross_attn_cfg=_deformable,
                ffn_cfg=_ffn,
            ),
        ),
        bbox_head=dict(embed_dims=64),
    ),
    relation_head=dict(
        type="EGTRHead",
        num_layers=2,
        use_frequency_bias=False,
        loss_relation=dict(type="SmoothedRelationLoss"),
    ),
    decoder=dict(type="GraphDecoder"),
)
del _deformable, _ffn
