# Table 3, row 5: Gumbel softmax over the rule-based score.
_base_ = "../sgtr_tiny_shapes.py"

model = dict(
    relation_head=dict(neck=dict(type="GumbelAssembler", links=dict(type="RuleAssembler")))
)
