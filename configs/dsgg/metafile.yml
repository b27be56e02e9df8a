# No trained weights are published, so no model lists any, nor any result.
Collections:
  - Name: DSGG
    Paper:
      Title: "DSGG: Dense Relation Transformer for an End-to-end Scene Graph Generation"
    README: configs/dsgg/README.md

Models:
  - Name: dsgg_r50_finetune
    In Collection: DSGG
    Config: configs/dsgg/dsgg_r50_finetune.py
  - Name: dsgg_r50_psg
    In Collection: DSGG
    Config: configs/dsgg/dsgg_r50_psg.py
  - Name: dsgg_r50_vg
    In Collection: DSGG
    Config: configs/dsgg/dsgg_r50_vg.py
  - Name: dsgg_swin-b_psg
    In Collection: DSGG
    Config: configs/dsgg/dsgg_swin-b_psg.py
  - Name: dsgg_swin-l_psg
    In Collection: DSGG
    Config: configs/dsgg/dsgg_swin-l_psg.py
  - Name: dsgg_tiny_shapes-panoptic
    In Collection: DSGG
    Config: configs/dsgg/dsgg_tiny_shapes-panoptic.py
  - Name: dsgg_tiny_shapes
    In Collection: DSGG
    Config: configs/dsgg/dsgg_tiny_shapes.py
