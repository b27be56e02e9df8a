# What makes SGTR equal to the authors' code, bugs included, and a detector that takes their
# weights. A config takes these variables out of its `_base_`.
official_changes = dict(
    adapter=dict(type="OfficialDETRAdapter"),
    detector=dict(backbone=dict(style="caffe")),
    relation_head=dict(
        type="OfficialSGTRHead",
        neck=dict(min_factor=0.0),
        predicates_per_node=1,
        assigner=dict(type="OfficialTripletAssigner"),
    ),
    decoder=dict(max_triplets=300, max_pairs=0, nms_iou=0.8, sgtr_nms=True, clip_boxes=False),
)
