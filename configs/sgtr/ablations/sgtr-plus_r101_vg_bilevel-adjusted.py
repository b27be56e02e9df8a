# Table 6: bi-level resampling and logit adjustment, whose weight the paper does not give.
_base_ = "sgtr-plus_r101_vg_bilevel.py"

# All predicates are proposed, or the rare ones would be gone before they are adjusted.
model = dict(relation_head=dict(predicates_per_node=None), decoder=dict(logit_adjust_tau=0.1))
