# VCTree on Visual Genome, with DSGG's detector and schedule. NOT TRAINED AT FULL SCALE.
_base_ = "../dsgg/dsgg_r50_vg.py"

model = dict(
    relation_head=dict(_delete_=True, type="VCTreeHead", hidden_dims=512),
    decoder=dict(logit_adjust_tau=0.0),
)
