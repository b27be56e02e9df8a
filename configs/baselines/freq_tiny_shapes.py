# The frequency prior on the built-in scenes, with the demo's detector and schedule.
_base_ = "../dsgg/dsgg_tiny_shapes.py"

model = dict(relation_head=dict(_delete_=True, type="FrequencyHead"))
