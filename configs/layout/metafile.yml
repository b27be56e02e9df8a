Collections:
  - Name: Layout
    Metadata:
      Training Data: [VRD]
      Training Techniques: [AdamW, Gradient Clip]
      Architecture: [OWL-ViT, DN-DETR, Mask2Former]
    README: configs/layout/README.md

Models:
  - Name: layout_owl_finetune
    In Collection: Layout
    Config: configs/layout/layout_owl_finetune.py
  - Name: layout_r50_psg
    In Collection: Layout
    Config: configs/layout/layout_r50_psg.py
  - Name: layout_r50_vg
    In Collection: Layout
    Config: configs/layout/layout_r50_vg.py
  - Name: layout_tiny_shapes
    In Collection: Layout
    Config: configs/layout/layout_tiny_shapes.py
