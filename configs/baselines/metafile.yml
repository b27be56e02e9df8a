Collections:
  - Name: Motifs
    Metadata:
      Training Data: [Visual Genome]
      Training Techniques: [AdamW, Gradient Clip]
      Architecture: [DN-DETR, OWL-ViT, LSTM]
    Paper:
      Title: "Neural Motifs: Scene Graph Parsing with Global Context"
    README: configs/baselines/README.md
  - Name: VCTree
    Metadata:
      Training Data: [Visual Genome]
      Training Techniques: [AdamW, Gradient Clip]
      Architecture: [DN-DETR, OWL-ViT, Tree-LSTM]
    Paper:
      Title: "Learning to Compose Dynamic Tree Structures for Visual Contexts"
    README: configs/baselines/README.md

# The frequency prior comes from the Motifs paper. The README has the measured scores.
Models:
  - Name: freq_owl_finetune
    In Collection: Motifs
    Config: configs/baselines/freq_owl_finetune.py
  - Name: freq_r50_vg
    In Collection: Motifs
    Config: configs/baselines/freq_r50_vg.py
  - Name: freq_tiny_shapes
    In Collection: Motifs
    Config: configs/baselines/freq_tiny_shapes.py
  - Name: motifs_owl_finetune
    In Collection: Motifs
    Config: configs/baselines/motifs_owl_finetune.py
  - Name: motifs_r50_vg
    In Collection: Motifs
    Config: configs/baselines/motifs_r50_vg.py
  - Name: motifs_tiny_shapes
    In Collection: Motifs
    Config: configs/baselines/motifs_tiny_shapes.py
  - Name: vctree_owl_finetune
    In Collection: VCTree
    Config: configs/baselines/vctree_owl_finetune.py
  - Name: vctree_r50_vg
    In Collection: VCTree
    Config: configs/baselines/vctree_r50_vg.py
  - Name: vctree_tiny_shapes
    In Collection: VCTree
    Config: configs/baselines/vctree_tiny_shapes.py
