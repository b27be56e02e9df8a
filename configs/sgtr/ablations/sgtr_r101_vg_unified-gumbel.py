# Table 3, row 6: Gumbel softmax over the unified score.
_base_ = "../sgtr_r101_vg.py"

model = dict(
    relation_head=dict(
        neck=dict(
            type="GumbelAssembler", links=dict(type="UnifiedAssembler", temperature=dict(rate=3.0))
        )
    )
)
