# Sub-graph matching with the looser bound, which follows the paper's wording.
_base_ = "../dsgg_r50_vg.py"

model = dict(relation_head=dict(assigner=dict(type="WorstPartnerAssigner")))
