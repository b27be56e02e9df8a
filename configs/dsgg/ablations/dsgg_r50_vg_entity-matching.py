# Ordinary DETR matching, which does not look at relations.
_base_ = "../dsgg_r50_vg.py"

model = dict(relation_head=dict(assigner=dict(_delete_=True, type="EntityAssigner")))
