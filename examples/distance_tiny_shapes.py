# The demo's detector, data and schedule, under the head of distance_head.py.
_base_ = "../configs/dsgg/dsgg_tiny_shapes.py"

model = dict(
    relation_head=dict(_delete_=True, type="DistanceHead", hidden_dims=64, loss_weight=4.0)
)
