# Motifs on the built-in scenes, with the demo's detector and schedule.
_base_ = "../dsgg/dsgg_tiny_shapes.py"

model = dict(
    relation_head=dict(
        _delete_=True, type="MotifsHead", hidden_dims=64, label_dims=16, dropout=0.0, num_pairs=64
    )
)
