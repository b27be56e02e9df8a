# The layout head on the detector of DSGG's fine-tuning recipe.
_base_ = "../../dsgg/dsgg_r50_finetune.py"

model = dict(
    hypotheses=dict(type="TopLabels", count=50),
    relation_head=dict(_delete_=True, type="LayoutHead"),
    frozen=[*_base_.model.frozen, "relation_head.layout"],
    decoder=dict(entity_power=1.0),
)
default_hooks = dict(layout=dict(type="LayoutHook"))
