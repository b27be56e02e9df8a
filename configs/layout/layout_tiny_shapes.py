# The layout head on the built-in scenes, with the demo's detector and schedule.
_base_ = "../dsgg/dsgg_tiny_shapes.py"

model = dict(
    relation_head=dict(_delete_=True, type="LayoutHead", layout_dims=128, hidden_dims=64),
    frozen=["relation_head.layout"],
)
default_hooks = dict(layout=dict(type="LayoutHook", max_steps=2000))
