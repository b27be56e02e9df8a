# Motifs for a few hundred labelled images and no GPU: mmsgg train motifs_owl_finetune --data DIR
_base_ = "freq_owl_finetune.py"

model = dict(
    relation_head=dict(
        type="MotifsHead",
        hidden_dims=128,
        label_dims=32,
        hypotheses=_base_.model.hypotheses,
        num_pairs=256,
    )
)
