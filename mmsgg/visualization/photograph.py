"""The photograph half of a drawing: boxes or masks, and name tags that keep clear of each other."""

from collections.abc import Collection

import numpy as np
from PIL import Image

from mmsgg import masks
from mmsgg.graph import Rle
from mmsgg.visualization.canvas import INK, Canvas, Colour, mix
from mmsgg.visualization.fonts import text_width
from mmsgg.visualization.view import Node, area

TAG_TEXT, TAG_HEIGHT, OUTLINE = 13, 19, 2.6
# A thin strip gets white space around it, for its tags.
MIN_SIDE = 260
# A mask that fills the image is tinted least, or sky and grass would drown the photograph.
MASK_OPACITIES = 0.5, 0.22


def fit(picture: np.ndarray, width: float, height: float) -> Image.Image:
    """The image at the largest size within width x height."""
    zoom = min(width / picture.shape[1], height / picture.shape[0])
    size = max(1, round(picture.shape[1] * zoom)), max(1, round(picture.shape[0] * zoom))
    return Image.fromarray(picture).resize(size, Image.Resampling.BICUBIC, reducing_gap=1.5)


def draw_photograph(
    photo: Image.Image, shape: tuple[int, int], nodes: Collection[Node], scale: float
) -> Canvas:
    """Marks the nodes on `photo`, which is resized from the (height, width) that they refer to."""
    size = np.array(photo.size) / scale
    pane = np.maximum(size, (max([MIN_SIDE, *(_tag_width(node) + 2 for node in nodes)]), MIN_SIDE))
    corner = (pane - size) / 2
    # Large regions go first, so that small ones stay visible on top of them.
    nodes = sorted(nodes, key=lambda node: -area(node.entity))
    photo = photo.copy()
    hearts = [
        _paint_mask(photo, node.entity.mask, shape, node.colour) if node.entity.mask else None
        for node in nodes
    ]
    canvas = Canvas.blank(pane[0], pane[1], scale)
    canvas.paste(photo, *corner)
    boxes = []
    for node, heart in zip(nodes, hearts, strict=True):
        ends = np.sort(np.reshape(node.entity.bbox, (2, 2)) / shape[::-1], axis=0).clip(0, 1)
        box = corner + (
            ends * (size - 1 / scale) if heart is None else np.stack([heart] * 2) / scale
        )
        if heart is None:
            # Outlines lie inside their box, except where they would fill it.
            box += np.outer((-OUTLINE, OUTLINE), box[1] - box[0] < 4 * OUTLINE)
            canvas.box(tuple(box.ravel()), None, node.colour, OUTLINE)
        boxes.append(box)
    # Small entities have the least room, so they choose first.
    _draw_tags(canvas, nodes[::-1], boxes[::-1], pane)
    return canvas


def _paint_mask(
    photo: Image.Image, mask: Rle | list[list[float]], shape: tuple[int, int], colour: Colour
) -> np.ndarray | None:
    """Tints and outlines a mask. Returns an (x, y) deep inside it, or None if nothing shows."""
    # Masks decode column by column, so the work is done transposed: [W, H].
    full = Image.fromarray(masks.decode(mask, *shape).T.view(np.uint8))
    small = full.resize(photo.size[::-1], Image.Resampling.NEAREST)
    if (bounds := small.getbbox()) is None:
        return None
    region = np.asarray(small.crop(bounds)).view(bool)
    inner = _erode(_erode(region))
    opacity = np.interp(
        np.count_nonzero(region) / photo.width / photo.height, (0, 0.2), MASK_OPACITIES
    )
    alpha = region * np.uint8(255) - inner * np.uint8(255 * (1 - opacity))
    corner = bounds[1], bounds[0]
    photo.paste(colour, corner, Image.fromarray(alpha).transpose(Image.Transpose.TRANSPOSE))
    step = 1 + min(region.shape) // 32
    core = region[::step, ::step]
    if not core.any():
        core, step = region, 1
    while (smaller := _erode(core)).any():
        core = smaller
    points = np.argwhere(core)
    return points[len(points) // 2] * step + corner


def _erode(region: np.ndarray) -> np.ndarray:
    inner = np.zeros_like(region)
    inner[1:-1, 1:-1] = region[1:-1, 1:-1] & region[:-2, 1:-1] & region[2:, 1:-1]
    inner[1:-1, 1:-1] &= region[1:-1, :-2] & region[1:-1, 2:]
    return inner


def _tag_width(node: Node) -> float:
    return text_width(node.name, TAG_TEXT) + 10


def place_tags(boxes: list[np.ndarray], widths: list[float], pane: np.ndarray) -> np.ndarray:
    """[N, 2, 2] corners of a tag for each [2, 2] box: at a free corner of it, or else nearby.

    A box with no area stands for a mask, and its tag is centred on it.
    """
    grid = np.mgrid[0 : pane[0] : 24, 0 : pane[1] : TAG_HEIGHT + 2].reshape(2, -1).T
    tags = np.empty((len(boxes), 2, 2))
    for i, (box, width) in enumerate(zip(boxes, widths, strict=True)):
        size = np.array([width, TAG_HEIGHT])
        (x1, y1), (x2, y2) = box
        rows = (y1 - TAG_HEIGHT, y1, y2, y2 - TAG_HEIGHT)
        if (x2 - x1) * (y2 - y1) < 4 * size.prod():  # A tag inside would hide a small entity.
            rows = (y1 - TAG_HEIGHT, y2) * 2
        liked = [(x, y) for x in (x1, x2 - width) for y in rows]
        if x1 == x2 and y1 == y2:
            liked.insert(0, tuple(box[0] - size / 2))
        for spots in (np.array(liked), grid[np.hypot(*(grid - liked[0]).T).argsort(kind="stable")]):
            spots = spots.clip(0, np.maximum(pane - size - 1, 0))[:, None]
            apart = (spots > tags[:i, 1] + 1) | (spots + size + 1 < tags[:i, 0])
            clashes = (~apart.any(axis=2)).sum(axis=1)
            if not clashes.all():
                break
        best = spots[clashes.argmin(), 0]
        tags[i] = best, best + size
    return tags


def _draw_tags(
    canvas: Canvas, nodes: list[Node], boxes: list[np.ndarray], pane: np.ndarray
) -> None:
    tags = place_tags(boxes, [_tag_width(node) for node in nodes], pane)
    for node, box, tag in zip(nodes, boxes, tags, strict=True):
        # A tag that had to leave its box is tied to the nearest corner.
        corners = np.array([(x, y) for x in box[:, 0] for y in box[:, 1]])
        nearest = corners.clip(*tag)
        i = np.hypot(*(corners - nearest).T).argmin()
        canvas.line(np.stack([corners[i], nearest[i]]), node.colour, 2)
    for node, tag in zip(nodes, tags, strict=True):
        canvas.box(tuple(tag.ravel()), node.colour, mix(node.colour, INK, 0.35))
        x, y = tag.mean(axis=0)
        canvas.text(x, y, node.name, TAG_TEXT)
