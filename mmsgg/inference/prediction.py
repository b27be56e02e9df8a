"""A predicted graph that knows its image."""

import io
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from PIL import Image

from mmsgg.errors import InputError
from mmsgg.graph import SceneGraph, exports
from mmsgg.inference.inputs import Source
from mmsgg.visualization import draw_attention, draw_graph

if TYPE_CHECKING:
    import networkx


class Prediction(SceneGraph, gc=True, dict=True):
    """A record that prints as triplets, shows its drawing in a notebook, and converts.

    Attributes:
        source: where the pixels are. A file is read again for drawing, and not kept in memory.
        node_features: float32 [E, D], each entity's query, if features were asked for.
        edge_features: float32 [R, 2D + P], likewise: each relation's subject query, object query
            and the pair's logit for every predicate.
        attention: if asked for, float32 maps [R, h, w] for each part of the triplets.
    """

    if TYPE_CHECKING:  # Annotations would make these fields, and so part of the JSON.
        source: Source = NotImplemented
        node_features: np.ndarray | None = None
        edge_features: np.ndarray | None = None
        attention: dict[str, np.ndarray] | None = None
    node_features = edge_features = attention = None

    def draw(self, **options: Any) -> Image.Image:
        """The image beside its graph. The options are `draw_graph`'s."""
        return draw_graph(self.source.read(), self, **options)

    def draw_attention(self, **options: Any) -> Image.Image:
        """Heat maps of the best relations. The options are `draw_attention`'s."""
        if self.attention is None:
            raise InputError("this graph has no attention; predict it with attention=True")
        return draw_attention(self.source.read(), self, self.attention, **options)

    def to_dict(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    def to_csv(self) -> str:
        return exports.to_csv(self)

    def to_dot(self) -> str:
        return exports.to_dot(self)

    def to_networkx(self, features: bool = False) -> "networkx.MultiDiGraph":
        """As `exports.to_networkx`, with `features` arrays on the nodes and edges if asked."""
        graph = exports.to_networkx(self)
        if features:
            if self.node_features is None or self.edge_features is None:
                raise InputError("this graph has no features; predict it with features=True")
            for node, attributes in graph.nodes(data=True):
                attributes["features"] = self.node_features[node]
            for *_, position, attributes in graph.edges(keys=True, data=True):
                attributes["features"] = self.edge_features[position]
        return graph

    def __repr__(self) -> str:
        counts = f"{len(self.entities)} entities, {len(self.relations)} relations"
        when = "" if self.time is None else f" at {self.time:.1f} s"
        lines = [f"{exports.one_line(self.key)}{when} ({self.width}x{self.height}): {counts}"]
        return "\n  ".join(lines + exports.to_text(self).splitlines())

    def _repr_png_(self) -> bytes:
        self.draw().save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    def __reduce__(self) -> tuple:
        # A record's own pickle holds its fields alone.
        return (*super().__reduce__(), self.__dict__)
