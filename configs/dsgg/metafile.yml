Collections:
  - Name: DSGG
    Metadata:
      Training Data: [Visual Genome, PSG]
      Training Techniques: [AdamW, Gradient Clip]
      Architecture: [ResNet, Swin Transformer, DN-DETR, Deformable DETR, DINO, Mask2Former]
    Paper:
      Title: "DSGG: Dense Relation Transformer for an End-to-end Scene Graph Generation"
    README: configs/dsgg/README.md

# Results are those measured with mmsgg. The README has the method, and the paper's scores.
Models:
  - Name: dsgg_deformable-detr-r50_vg
    In Collection: DSGG
    Config: configs/dsgg/dsgg_deformable-detr-r50_vg.py
  - Name: dsgg_dino-r50_vg
    In Collection: DSGG
    Config: configs/dsgg/dsgg_dino-r50_vg.py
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
    Results:
      - Task: Scene Graph Generation
        Dataset: Built-in scenes (val)
        Metrics:
          R@20: 76.7
          mR@100: 53.0
