Collections:
  - Name: RelTR
    Metadata:
      Training Data: [Visual Genome, Open Images V6]
      Training Techniques: [AdamW, Gradient Clip]
      Architecture: [ResNet, DETR]
    Paper:
      Title: "RelTR: Relation Transformer for Scene Graph Generation"
    README: configs/reltr/README.md

# Results are those measured with mmsgg. The README has the method.
Models:
  - Name: reltr_r50_oiv6
    In Collection: RelTR
    Config: configs/reltr/reltr_r50_oiv6.py
  - Name: reltr_r50_vg
    In Collection: RelTR
    Config: configs/reltr/reltr_r50_vg.py
  - Name: reltr_tiny_shapes
    In Collection: RelTR
    Config: configs/reltr/reltr_tiny_shapes.py
    Results:
      - Task: Scene Graph Generation
        Dataset: Built-in scenes (val)
        Metrics:
          R@20: 76.8
          mR@100: 54.5
