Collections:
  - Name: SGTR
    Metadata:
      Training Data: [Visual Genome, Open Images V6, GQA]
      Training Techniques: [AdamW, Gradient Clip]
      Architecture: [ResNet, DETR]
    Paper:
      URL: https://arxiv.org/abs/2401.12835
      Title: "SGTR+: End-to-end Scene Graph Generation with Transformer"
    README: configs/sgtr/README.md

# Results are those measured with mmsgg. The README has the method, and the paper's scores.
Models:
  - Name: sgtr-plus_r101_gqa
    In Collection: SGTR
    Config: configs/sgtr/sgtr-plus_r101_gqa.py
  - Name: sgtr-plus_r101_oiv6
    In Collection: SGTR
    Config: configs/sgtr/sgtr-plus_r101_oiv6.py
  - Name: sgtr-plus_r101_vg
    In Collection: SGTR
    Config: configs/sgtr/sgtr-plus_r101_vg.py
  - Name: sgtr-plus_r50_finetune
    In Collection: SGTR
    Config: configs/sgtr/sgtr-plus_r50_finetune.py
  - Name: sgtr-plus_r50_vg
    In Collection: SGTR
    Config: configs/sgtr/sgtr-plus_r50_vg.py
  - Name: sgtr-plus_tiny_shapes
    In Collection: SGTR
    Config: configs/sgtr/sgtr-plus_tiny_shapes.py
    Results:
      - Task: Scene Graph Generation
        Dataset: Built-in scenes (test)
        Metrics:
          R@20: 58.0
          mR@20: 35.0
  - Name: sgtr_r101_gqa
    In Collection: SGTR
    Config: configs/sgtr/sgtr_r101_gqa.py
  - Name: sgtr_r101_oiv6
    In Collection: SGTR
    Config: configs/sgtr/sgtr_r101_oiv6.py
  - Name: sgtr_r101_oiv6_official
    In Collection: SGTR
    Config: configs/sgtr/sgtr_r101_oiv6_official.py
  - Name: sgtr_r101_vg
    In Collection: SGTR
    Config: configs/sgtr/sgtr_r101_vg.py
  - Name: sgtr_r101_vg_official
    In Collection: SGTR
    Config: configs/sgtr/sgtr_r101_vg_official.py
  - Name: sgtr_r50_vg
    In Collection: SGTR
    Config: configs/sgtr/sgtr_r50_vg.py
  - Name: sgtr_tiny_shapes
    In Collection: SGTR
    Config: configs/sgtr/sgtr_tiny_shapes.py
    Results:
      - Task: Scene Graph Generation
        Dataset: Built-in scenes (test)
        Metrics:
          R@20: 58.7
          mR@20: 35.4
