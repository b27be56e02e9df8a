"""Scene graphs as text, CSV, Graphviz DOT and NetworkX graphs."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from mmsgg.graph.records import SceneGraph

if TYPE_CHECKING:
    import networkx

_ENTITY_COLUMNS = ("index", "score", "x1", "y1", "x2", "y2")
CSV_COLUMNS = (
    *("image_id", "subject", "predicate", "object", "score"),
    *(f"{role}_{column}" for role in ("subject", "object") for column in _ENTITY_COLUMNS),
)
# Graphviz expands backslash sequences and HTML entities even in a quoted label.
_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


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
    speak of "person 1" and not of "person 37".
    """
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
    table = io.StringIO()
    writer = csv.writer(table)
    if header:
        writer.writerow(CSV_COLUMNS)
    for graph in [graphs] if isinstance(graphs, SceneGraph) else graphs:
        image = _cell(_title(graph))
        labels = [_cell(entity.label) for entity in graph.entities]
        details = [(i, entity.score, *entity.bbox) for i, entity in enumerate(graph.entities)]
        for r in graph.relations:
            triplet = (labels[r.subject], _cell(r.predicate), labels[r.object])
            writer.writerow((image, *triplet, r.score, *details[r.subject], *details[r.object]))
    return table.getvalue()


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

    Nodes have `name`, `label`, `bbox`, `score`, `mask` and `crowd`, and edges `predicate` and
    `score`. What the record lacks is left out.
    """
    import networkx

    result = networkx.MultiDiGraph(**_present(graph, "image_id", "file_name", "width", "height"))
    for i, (entity, name) in enumerate(zip(graph.entities, entity_names(graph), strict=True)):
        result.add_node(i, name=name, **_present(entity, "label", "bbox", "score", "mask", "crowd"))
    for i, r in enumerate(graph.relations):
        result.add_edge(r.subject, r.object, key=i, **_present(r, "predicate", "score"))
    return result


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
