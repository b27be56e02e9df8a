# The tiny detector alone, as a first stage that all ablations on the built-in scenes can share.
_base_ = "../sgtr_tiny_shapes.py"

model = dict(relation_head=dict(_delete_=True, type="NoRelations"))
val_evaluator = dict(entity_ap=True)
test_evaluator = dict(entity_ap=True)
