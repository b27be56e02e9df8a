"""Scene graphs as text, CSV, Graphviz DOT, GraphML and NetworkX graphs."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from mmsgg.graph.files import append, mark
from mmsgg.graph.predictions import prediction_line
from mmsgg.graph.records import SceneGraph

if TYPE_CHECKING:
    import networkx

JSONL, CSV, DOT, GRAPHML = "graphs.jsonl", "graphs.csv", "graphs.dot", "graphs.graphml"
# The pair that Neo4j's and other graph databases' bulk importers read.
DATABASE = "nodes.csv", "edges.csv"

_CORNERS = ("x1", "y1", "x2", "y2")
_ENTITY_COLUMNS = ("index", "score", *_CORNERS)
CSV_COLUMNS = (
    *("image_id", "subject", "predicate", "object", "score"),
    *(f"{role}_{column}" for role in ("subject", "object") for column in _ENTITY_COLUMNS),
)
# Graphviz expands backslash sequences and HTML entities even in a quoted label.
_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
# The attributes in GraphML and in the CSV pair, whose names for these types are the same.
_NODE_TYPES = {
    **dict.fromkeys(("image_id", "name", "label"), "string"),
    **dict.fromkeys(("score", *_CORNERS), "double"),
    "track": "long",
}
_EDGE_TYPES = {"image_id": "string", "predicate": "string", "score": "double"}
_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def one_line(text: str) -> str:
    """`text` with a space for each line break, terminal escape or other control character."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def numbered(labels: Sequence[str]) -> list[str]:
    """Distinct names: a repeated label becomes "person 1", "person 2" and so on."""
    counts, last = Counter(labels), Counter[str]()

    def next_name(label: str) -> str:
        while True:
            last[label] += 1
            if (name := f"{label} {last[label]}") not in counts:
                return name

    return [next_name(label) if counts[label] > 1 else label for label in labels]


def ranked(graph: SceneGraph) -> list[int]:
    """The positions of the relations that have a score, best first."""
    scores = {i: r.score for i, r in enumerate(graph.relations) if r.score is not None}
    return sorted(scores, key=scores.__getitem__, reverse=True)


def entity_names(graph: SceneGraph) -> list[str]:
    """A distinct name for each entity, the same in text and in drawings.

    Predicted entities are numbered as the ranking meets them, so that the best few relations
    speak of "person 1" and not of "person 37". In a video, the number is the track.
    """
    if all(entity.track is not None for entity in graph.entities):
        return [f"{one_line(entity.label)} {entity.track}" for entity in graph.entities]
    best = [graph.relations[i] for i in ranked(graph)]
    met = [end for relation in best for end in (relation.subject, relation.object)]
    order = list(dict.fromkeys([*met, *range(len(graph.entities))]))
    names = numbered([one_line(graph.entities[i].label) for i in order])
    return [name for _, name in sorted(zip(order, names, strict=True))]


def to_text(graph: SceneGraph) -> str:
    """One triplet a line, such as `person 1 --ride--> horse (0.87)`, in the graph's order."""
    names = entity_names(graph)
    return "\n".join(
        f"{names[r.subject]} --{one_line(r.predicate)}--> {names[r.object]}{_suffix(r.score)}"
        for r in graph.relations
    )


def to_csv(graphs: SceneGraph | Iterable[SceneGraph], *, header: bool = True) -> str:
    """A row of `CSV_COLUMNS` for each relation. Write it with `newline=""`.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    rows: list[Sequence] = [CSV_COLUMNS] if header else []
    for graph in [graphs] if isinstance(graphs, SceneGraph) else graphs:
        image = _cell(_title(graph))
        labels = [_cell(entity.label) for entity in graph.entities]
        details = [(i, entity.score, *entity.bbox) for i, entity in enumerate(graph.entities)]
        for r in graph.relations:
            triplet = (labels[r.subject], _cell(r.predicate), labels[r.object])
            rows.append((image, *triplet, r.score, *details[r.subject], *details[r.object]))
    return _csv(rows)


def to_dot(graph: SceneGraph) -> str:
    """Graphviz source, whose nodes are the positions in `entities`. Write it as UTF-8."""
    lines = ["rankdir=LR", "node [shape=box, style=rounded]"]
    lines += [f"{i} [label={_quoted(name)}]" for i, name in enumerate(entity_names(graph))]
    lines += [
        f"{r.subject} -> {r.object} [label={_quoted(r.predicate + _suffix(r.score))}]"
        for r in graph.relations
    ]
    body = "".join(f"  {line};\n" for line in lines)
    return f"digraph {_quoted(_title(graph))} {{\n{body}}}\n"


def to_networkx(graph: SceneGraph) -> "networkx.MultiDiGraph":
    """A multigraph whose nodes are positions in `entities` and edge keys those in `relations`.

    Nodes have `name`, `label`, `x1`, `y1`, `x2`, `y2`, `score`, `crowd` and `mask` (as JSON), and
    edges `predicate` and `score`. What the record lacks is left out. All are plain values, which
    NetworkX can write as GraphML or GEXF.
    """
    import networkx

    result = networkx.MultiDiGraph(**_present(graph, "image_id", "file_name", "width", "height"))
    for i, (entity, node) in enumerate(zip(graph.entities, _nodes(graph), strict=True)):
        result.add_node(i, **node, crowd=entity.crowd)
        if entity.mask is not None:
            result.nodes[i]["mask"] = msgspec.json.encode(entity.mask).decode()
    for i, r in enumerate(graph.relations):
        result.add_edge(r.subject, r.object, key=i, **_present(r, "predicate", "score"))
    return result


def _nodes(graph: SceneGraph) -> Iterator[dict[str, Any]]:
    for entity, name in zip(graph.entities, entity_names(graph), strict=True):
        corners = dict(zip(_CORNERS, map(float, entity.bbox), strict=True))
        yield {"name": name, **_present(entity, "label", "score", "track"), **corners}


def _node_id(graph: SceneGraph, position: int) -> str:
    """Unique among all images, and the same in every run."""
    return f"{graph.key}#{position}"


def _graphml_head() -> str:
    keys = "".join(
        f'<key id="{kind}_{name}" for="{kind}" attr.name="{name}" attr.type="{type_}"/>\n'
        for kind, types in (("node", _NODE_TYPES), ("edge", _EDGE_TYPES))
        for name, type_ in types.items()
    )
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<!-- {mark(Path(GRAPHML))} -->\n'
        f'<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n{keys}'
        '<graph edgedefault="directed">\n'
    )


def _graphml(graph: SceneGraph) -> str:
    """One image's part of a single GraphML graph, since most programs read only a file's first."""

    def element(kind: str, ends: dict[str, int], values: dict[str, Any]) -> str:
        ids = "".join(f' {end}="{_xml(_node_id(graph, i))}"' for end, i in ends.items())
        items = {"image_id": graph.key, **values}.items()
        data = "".join(f'<data key="{kind}_{name}">{_xml(value)}</data>' for name, value in items)
        return f"<{kind}{ids}>{data}</{kind}>\n"

    nodes = [element("node", {"id": i}, node) for i, node in enumerate(_nodes(graph))]
    return "".join(nodes) + "".join(
        element(
            "edge", {"source": r.subject, "target": r.object}, _present(r, "predicate", "score")
        )
        for r in graph.relations
    )


def _database_head(own: str, types: dict[str, str]) -> str:
    columns = (name if type_ == "string" else f"{name}:{type_}" for name, type_ in types.items())
    return _csv([(*own.split(), *columns)])


def _database_nodes(graph: SceneGraph) -> str:
    return _csv(
        (_node_id(graph, i), "Entity", *map((node | {"image_id": graph.key}).get, _NODE_TYPES))
        for i, node in enumerate(_nodes(graph))
    )


def _database_edges(graph: SceneGraph) -> str:
    ids = [_node_id(graph, i) for i in range(len(graph.entities))]
    return _csv(
        (ids[r.subject], ids[r.object], r.predicate, graph.key, r.predicate, r.score)
        for r in graph.relations
    )


class Encoding(NamedTuple):
    """A file of many graphs: the text of each, and the text before and after them."""

    encode: Callable[[SceneGraph], str]
    head: str = ""
    tail: str = ""


def encodings() -> dict[str, Encoding]:
    """The files that `graph_writer` can write, by name."""
    nodes, edges = DATABASE
    return {
        JSONL: Encoding(lambda graph: prediction_line(graph).decode()),
        # Without the byte order mark, Excel does not read UTF-8.
        CSV: Encoding(lambda graph: to_csv(graph, header=False), "\ufeff" + to_csv([])),
        DOT: Encoding(to_dot),
        GRAPHML: Encoding(_graphml, _graphml_head(), "</graph>\n</graphml>\n"),
        nodes: Encoding(_database_nodes, _database_head("id:ID :LABEL", _NODE_TYPES)),
        edges: Encoding(_database_edges, _database_head(":START_ID :END_ID :TYPE", _EDGE_TYPES)),
    }


@contextmanager
def graph_writer(folder: Path, names: Iterable[str]) -> Iterator[Callable[[SceneGraph], None]]:
    """Yields a function that appends a graph to each of the named `encodings` in `folder`.

    The files appear with the first graph, and are well-formed however the block ends. Take
    `folder` from `files.staging`.
    """
    chosen = {folder / name: encodings()[name] for name in names}
    begun = set()

    def write(graph: SceneGraph) -> None:
        for path, encoding in chosen.items():
            text = ("" if path in begun else encoding.head) + encoding.encode(graph)
            append(path, text.encode())
            begun.add(path)

    try:
        yield write
    finally:
        for path in begun:
            append(path, chosen[path].tail.encode())


def _csv(rows: Iterable[Sequence]) -> str:
    csv.writer(table := io.StringIO()).writerows(rows)
    return table.getvalue()


def _xml(value: object) -> str:
    return escape(_NOT_XML.sub(" ", str(value)))


def _title(graph: SceneGraph) -> str:
    return "" if graph.image_id is None and graph.file_name is None else graph.key


def _suffix(score: float | None) -> str:
    return "" if score is None else f" ({score:.2g})"


def _cell(text: str) -> str:
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text


def _quoted(text: str) -> str:
    return f'"{one_line(text).translate(_DOT_ESCAPES)}"'


def _present(record: object, *fields: str) -> dict:
    return {field: value for field in fields if (value := getattr(record, field)) is not None}
