# The layout head on Visual Genome, with DSGG's detector and schedule. NOT TRAINED AT FULL SCALE.
# OWL-ViT has seen Visual Genome's pictures and boxes, so it cannot serve on this benchmark.
_base_ = "../dsgg/dsgg_r50_vg.py"

model = dict(
    hypotheses=dict(type="TopLabels", count=50),
    relation_head=dict(_delete_=True, type="LayoutHead"),
    frozen=["relation_head.layout"],
)
default_hooks = dict(layout=dict(type="LayoutHook"))
