"""Times and scores `--masks` beside SAM in `transformers`, on the true boxes of labelled masks."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from transformers import SamModel, SamProcessor

from mmsgg import formats, hub, masks
from mmsgg.formats.pictures import read_picture
from mmsgg.inference.segmenting import SAM, Segmenter


def reference() -> Callable[[np.ndarray, list], Iterable[np.ndarray]]:
    """The library's own path, in fp32."""
    hub.hub_file(SAM, "config.json"), hub.hub_file(SAM, "preprocessor_config.json")
    folder = hub.hub_file(SAM, hub.WEIGHTS).parent
    model: Any = SamModel.from_pretrained(folder)
    processor: Any = SamProcessor.from_pretrained(folder)

    @torch.no_grad()
    def run(pixels: np.ndarray, boxes: list) -> Iterable[np.ndarray]:
        given = processor(pixels, input_boxes=[boxes], return_tensors="pt")
        inputs = {"pixel_values": given.pixel_values, "input_boxes": given.input_boxes.float()}
        logits = model(**inputs, multimask_output=False).pred_masks
        sizes = given.original_sizes, given.reshaped_input_sizes
        return processor.image_processor.post_process_masks(logits, *sizes)[0][:, 0].numpy()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="labels with masks, in any format")
    parser.add_argument("--split")
    parser.add_argument("--limit", type=int, default=2, help="how many images")
    args = parser.parse_args()

    labels = formats.read(args.data, args.split)
    images = range(min(args.limit, len(labels)))
    for name, segment in ("transformers", reference()), ("mmsgg", Segmenter().masks):
        seconds, ious = 0.0, defaultdict(list)
        for index in images:
            pixels = read_picture(labels.picture_path(index))
            entities = [entity for entity in labels[index].entities if not entity.crowd]
            start = time.process_time()
            found = list(segment(pixels, [list(entity.bbox) for entity in entities]))
            seconds += time.process_time() - start
            for entity, mask in zip(entities, found, strict=True):
                true = masks.decode(entity.mask or [], *mask.shape)
                kind = "stuff" if entity.label in labels.vocabulary.stuff else "things"
                ious[kind].append((mask & true).sum() / (mask | true).sum())
        scores = [f"{np.mean(each):.3f} on {len(each)} {kind}" for kind, each in ious.items()]
        print(f"{name}: {seconds / len(images):.2f} CPU s an image; mean IoU {', '.join(scores)}")


if __name__ == "__main__":
    main()
