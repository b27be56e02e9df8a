# The layout head on Visual Genome, with DSGG's detector and schedule. NOT TRAINED AT FULL SCALE.
# OWL-ViT cannot serve here, as its own training data may hold this benchmark's test pictures.
_base_ = "../dsgg/dsgg_r50_vg.py"

model = dict(
    hypotheses=dict(type="TopLabels", count=50),
    relation_head=dict(_delete_=True, type="LayoutHead"),
    frozen=["relation_head.layout"],
)
default_hooks = dict(layout=dict(type="LayoutHook"))
