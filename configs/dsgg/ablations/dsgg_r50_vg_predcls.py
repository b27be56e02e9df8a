# PredCls: the true boxes and labels are given. Test weights from dsgg_r50_vg with it.
_base_ = "../dsgg_r50_vg.py"

model = dict(task="predcls")
