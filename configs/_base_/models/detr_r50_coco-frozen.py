# DETR trained on COCO, for fine-tuning on a CPU: only its decoder and heads learn, and the output
# of its backbone and encoder is computed once for each image.
_base_ = "detr_r50.py"

model = dict(
    pretrained=dict(
        type="HubDETR",
        repo="facebook/detr-resnet-50",
        # Other common names of COCO's classes.
        synonyms={
            "aeroplane": "airplane",
            "bag": "handbag",
            "ball": "sports ball",
            "bike": "bicycle",
            "fridge": "refrigerator",
            "hydrant": "fire hydrant",
            "luggage": "suitcase",
            "monitor": "tv",
            "motorbike": "motorcycle",
            "phone": "cell phone",
            "plane": "airplane",
            "plant": "potted plant",
            "sofa": "couch",
            "table": "dining table",
            "television": "tv",
        },
    ),
    frozen=["detector.backbone", "detector.neck", "detector.encoder"],
    adapter=dict(cache_gb=4.0),
)
