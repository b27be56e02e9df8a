# Table 4: 6 decoder layers, stopped early. The paper does not say when.
_base_ = "sgtr-plus_r101_vg_layers-6.py"

train_cfg = dict(max_iters=60_000)
