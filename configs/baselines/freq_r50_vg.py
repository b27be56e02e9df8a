# Freq+Overlap on Visual Genome, with DSGG's detector and schedule. NOT TRAINED AT FULL SCALE.
_base_ = "../dsgg/dsgg_r50_vg.py"

model = dict(
    relation_head=dict(_delete_=True, type="FrequencyHead", overlapping=True),
    decoder=dict(logit_adjust_tau=0.0),
)
