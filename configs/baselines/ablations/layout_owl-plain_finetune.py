# The layout recipe without the built-in model's trained parts, for comparing heads on one detector.
_base_ = "../../layout/layout_owl_finetune.py"

model = dict(detector=dict(calibrator=None), relation_head=dict(prior=None))
