# VCTree for a few hundred labelled images and no GPU: mmsgg train vctree_owl_finetune --data DIR
_base_ = "motifs_owl_finetune.py"

model = dict(relation_head=dict(type="VCTreeHead"))
