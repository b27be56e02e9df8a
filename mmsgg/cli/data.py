"""`mmsgg data check | stats | show | convert`."""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmsgg.cli.output import say
from mmsgg.errors import InputError

if TYPE_CHECKING:
    from mmsgg.formats import Filters
    from mmsgg.formats.source import Source
    from mmsgg.graph import Annotations

_TAIL = 10
_ROWS = {
    "images": "images",
    "images_with_relations": "  with relations",
    "entities": "entities",
    "relations": "relations",
    "repeated_relations": "  repeats",
    "self_relations": "  of an entity with itself",
    "pairs": "related pairs",
    "percent_of_pairs_with_several": "  % with several predicates",
    "entity_classes": "entity classes",
    "predicate_classes": "predicates",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, work: Any, summary: str) -> Any:
        command = actions.add_parser(name, help=summary, description=summary)
        command.set_defaults(work=work)
        command.add_argument("path", type=Path, help="an annotation file or a data set folder")
        command.add_argument("--split", help="train, val or test (default: all that are stored)")
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        return command.add_argument

    add = action("check", _check, "list every problem, with its file, image and cause")
    add(
        "--pictures",
        choices=("decode", "headers", "skip"),
        default="decode",
        help="how far to read each picture (default: decode, which finds truncated files)",
    )
    add = action("stats", _stats, "count images, entities, relations and each predicate")
    add("--plot", type=Path, metavar="FILE", help="save a chart of the predicate counts")
    add = action("show", _show, "draw labels on their pictures")
    add("--out", type=Path, default=Path("work_dirs/data"), help="folder (default: %(default)s)")
    add("--limit", type=int, default=12, help="pictures for each split (default: %(default)s)")
    add("--image", action="append", metavar="ID", help="draw this image; may be repeated")
    add("--max-relations", type=int, default=30, help="for each picture (default: %(default)s)")
    add("--config", help="draw what this config's filters and transforms give the model")
    add("--seed", type=int, default=0, help="of those transforms")
    add = action("convert", _convert, "write labels or predictions in another format")
    add(
        "--to",
        choices=("mmsgg", "label-studio", "graphml", "database"),
        default="mmsgg",
        help="default: mmsgg's own labels; `database` is the CSV pair that graph databases import",
    )
    add("--out", type=Path, required=True, help="a folder, or a .json or .json.gz file")
    add("--pictures", choices=("copy", "link", "skip"), default="copy", help="default: copy")
    add("--skip-missing", action="store_true", help="leave out images that have no picture")
    add("--config", help="apply this config's filters, as for scoring with `mmsgg evaluate`")
    add("--top-classes", type=int, metavar="N", help="keep only the N commonest entity classes")
    add("--top-predicates", type=int, metavar="N", help="keep only the N commonest predicates")
    add("--masks", action="store_true", help="give each box a mask, by Segment Anything")
    add("--image-url", metavar="URL", help="where Label Studio finds images (default: local files)")


def run(args: argparse.Namespace) -> None:
    from mmsgg.formats.source import Source

    args.work(Source(args.path), args)


def _report(args: argparse.Namespace, result: dict, lines: list[str]) -> None:
    say(json.dumps(result, indent=1) if args.json else "\n".join(lines))


def _check(source: "Source", args: argparse.Namespace) -> None:
    from mmsgg.formats.report import Inspection

    found = Inspection(source, source.chosen(args.split), args.pictures)
    errors = [problem for problem in found.problems if problem.level == "error"]
    warnings = [problem for problem in found.problems if problem.level != "error"]
    counts = {"images": found.images, "errors": len(errors), "warnings": len(warnings)}
    summary = ", ".join(f"{kind}: {count:,}" for kind, count in counts.items())
    # Errors come last, where a terminal still shows them.
    _report(
        args,
        {"format": source.reader.name, **counts, "problems": [p._asdict() for p in found.problems]},
        [*(f"{p.level}: {p}" for p in warnings + errors), f"{source.reader.name}; {summary}"],
    )
    if errors:
        more = f" (and {len(errors) - 1:,} more)" if errors[1:] else ""
        raise InputError(f"{errors[0]}{more}")


def _table(columns: dict[str, dict]) -> Iterator[str]:
    yield " " * 28 + "".join(f"{name:>12}" for name in columns)
    for key, title in _ROWS.items():
        yield f"{title:28}" + "".join(f"{column[key]:>12,}" for column in columns.values())


def _stats(source: "Source", args: argparse.Namespace) -> None:
    from mmsgg.formats.stats import statistics

    parts = {split: source.read(split) for split in source.chosen(args.split)}
    each = {split: statistics([part]) for split, part in parts.items()}
    total = statistics(list(parts.values())) if len(parts) > 1 else next(iter(each.values()))
    lines = [source.reader.name, *_table(each | {"total": total} if len(parts) > 1 else each), ""]
    ranking = [f"{count:>12,}  {name}" for name, count in total["predicate_counts"].items()]
    if len(ranking) > 2 * _TAIL + 1:
        ranking[_TAIL:-_TAIL] = [f"{'...':>12}  {len(ranking) - 2 * _TAIL} more; --json has all"]
    if args.plot:
        from mmsgg.visualization import plot_predicate_tail

        plot_predicate_tail(total["predicate_counts"], args.plot)
    _report(args, {"format": source.reader.name, **total, "splits": each}, lines + ranking)


def _to_draw(annotations: "Annotations", args: argparse.Namespace) -> list[int]:
    indices = range(len(annotations))
    if args.image:
        return [i for i in indices if annotations.key(i) in args.image]
    present = [i for i in indices if annotations.has_picture(i)]
    if missing := len(annotations) - len(present):
        print(f"{annotations.path}: {missing:,} images have no picture", file=sys.stderr)
    return present[: args.limit]


def _samples(source: "Source", split: str, args: argparse.Namespace) -> Iterator[tuple]:
    """The images and records to draw."""
    from mmsgg.formats.checks import check_picture_size
    from mmsgg.formats.pictures import read_picture

    if not args.config:
        annotations = source.read(split)
        for i in _to_draw(annotations, args):
            pixels, graph = read_picture(annotations.picture_path(i)), annotations[i]
            check_picture_size(annotations, graph, pixels.shape[1], pixels.shape[0])
            yield pixels, graph
        return
    from mmsgg.datasets.preview import Preview

    preview = Preview(args.config, split)
    annotations = source.read(split, preview.filters)
    yield from preview.samples(annotations, _to_draw(annotations, args), args.seed)


def _show(source: "Source", args: argparse.Namespace) -> None:
    from mmsgg.visualization import draw_graph
    from mmsgg.visualization.saving import save_drawing

    if args.limit < 1:
        raise InputError(f"--limit must be at least 1, not {args.limit}")
    files, keys = [], set()
    for split in source.chosen(args.split):
        for number, (picture, graph) in enumerate(_samples(source, split, args)):
            # An id may hold slashes, or anything else.
            stem = re.sub(r"[^\w-]+", "_", graph.key)[-60:]
            drawn = draw_graph(picture, graph, max_relations=args.max_relations, max_entities=50)
            files.append(str(save_drawing(drawn, args.out, f"{split}-{number:03}-{stem}")))
            keys.add(graph.key)
    if unknown := set(args.image or ()) - keys:
        raise InputError(f"{source.path}: there is no image {min(unknown)!r}")
    if not files:
        raise InputError(f"{source.path}: no image has a picture; `mmsgg data check` says why")
    _report(args, {"files": files}, files)


def _filters(args: argparse.Namespace, split: str) -> "Filters":
    from mmsgg.formats import Filters

    filters = Filters()
    if args.config:
        from mmsgg.datasets.preview import Preview

        filters = Preview(args.config, split).filters
    filters.drop_missing_pictures |= args.skip_missing
    for name in "top_classes", "top_predicates":
        if (count := getattr(args, name)) is not None:
            if count < 1:
                raise InputError(f"--{name.replace('_', '-')} must be at least 1, not {count}")
            setattr(filters, name, count)
    return filters


def _write(parts: dict[str, "Annotations"], args: argparse.Namespace) -> list[Path]:
    from mmsgg.formats import convert

    if args.to == "label-studio":
        return convert.to_label_studio(parts, args.out, args.image_url)
    if args.image_url:
        raise InputError("--image-url belongs to --to label-studio")
    if args.to == "mmsgg":
        return convert.convert(parts, args.out, args.pictures)
    return convert.to_graph_files(parts, args.out, args.to)


def _with_masks(labels: "Annotations", args: argparse.Namespace) -> "Annotations":
    """Masks take seconds an image, so the output is checked before they are made."""
    from mmsgg.inference.segmenting import with_masks

    if args.to != "mmsgg":
        raise InputError(f"--to {args.to} holds no masks; --masks writes mmsgg's own labels")
    if args.out.is_file() or any(args.out.glob("*.json")):
        raise InputError(f"{args.out}: it has labels already; remove them or choose another --out")
    return with_masks(labels)


def _convert(source: "Source", args: argparse.Namespace) -> None:
    parts, results, lines = {}, {}, []
    for split in source.chosen(args.split):
        filters = _filters(args, split)
        # A folder needs a split's name, and labels that have none are most likely for training.
        name = "train" if split == "all" else split
        part = source.read(split, filters)
        parts[name] = part = _with_masks(part, args) if args.masks else part
        missing = sum(not part.has_picture(i) for i in range(len(part)))
        results[name] = {
            "images": len(part),
            "missing_pictures": missing,
            "dropped": +filters.dropped,
        }
        notes = [f"{len(part):,} images", f"{missing:,} without a picture", filters.summary()]
        lines.append(f"{name}: {'; '.join(filter(None, notes))}")
    files = list(map(str, _write(parts, args)))
    _report(args, {"files": files, "splits": results}, lines + files)
