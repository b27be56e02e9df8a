# Table 4: 6 decoder layers.
_base_ = "../sgtr-plus_r101_vg.py"

model = dict(relation_head=dict(num_decoder_layers=6))
# The paper has a row of its own for stopping early, so this one keeps its last step.
default_hooks = dict(checkpoint=dict(save_best=None))
