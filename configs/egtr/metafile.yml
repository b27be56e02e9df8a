Collections:
  - Name: EGTR
    Metadata:
      Training Data: [Visual Genome, Open Images V6]
      Training Techniques: [AdamW, Gradient Clip]
      Architecture: [ResNet, Deformable DETR]
    Paper:
      Title: "EGTR: Extracting Graph from Transformer for Scene Graph Generation"
    README: configs/egtr/README.md

# Results are those measured with mmsgg. The README has the method.
Models:
  - Name: egtr_r50_oiv6
    In Collection: EGTR
    Config: configs/egtr/egtr_r50_oiv6.py
  - Name: egtr_r50_vg
    In Collection: EGTR
    Config: configs/egtr/egtr_r50_vg.py
  - Name: egtr_tiny_shapes
    In Collection: EGTR
    Config: configs/egtr/egtr_tiny_shapes.py
    Results:
      - Task: Scene Graph Generation
        Dataset: Built-in scenes (val)
        Metrics:
          R@20: 76.6
          mR@100: 52.7
