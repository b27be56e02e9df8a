# The layout head on PSG, with DSGG's detector and schedule. NOT TRAINED AT FULL SCALE.
_base_ = "../dsgg/dsgg_r50_psg.py"

model = dict(relation_head=dict(_delete_=True, type="LayoutHead"), frozen=["relation_head.layout"])
default_hooks = dict(layout=dict(type="LayoutHook"))
