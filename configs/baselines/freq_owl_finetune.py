# The frequency prior on frozen OWL-ViT, with the layout recipe's detector and schedule.
_base_ = "../layout/layout_owl_finetune.py"

model = dict(
    # The built-in model's calibrator has learnt from VRD, which a baseline must not.
    detector=dict(calibrator=None),
    relation_head=dict(_delete_=True, type="FrequencyHead"),
    frozen=[],
)
del _base_.default_hooks["layout"]
