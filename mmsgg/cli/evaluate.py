"""`mmsgg evaluate`: scores any model's predictions, without torch."""

import argparse
import json
import sys
from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from mmsgg.cli.output import say
from mmsgg.errors import InputError, suggestion
from mmsgg.graph.files import check_replaceable

if TYPE_CHECKING:
    from mmsgg.evaluation.groups import Triplet
    from mmsgg.graph import Annotations, Vocabulary

_EXTRAS = {
    "--per-predicate": "print each predicate's scores (--json always has them)",
    "--phrase": "phrase detection: match the region around subject and object",
    "--entity-ap": "COCO AP of the entities",
    "--panoptic-quality": "PQ, SQ and RQ of `segments`, or else of the entities",
    "--analyses": "recall by entity size, entity recall by group, overlap and rare subsets",
    "--misses": "why the true triplets were missed",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("truth", metavar="GT", type=Path, help="an annotation file or a data set folder")
    add("predictions", metavar="PRED", type=Path, help="JSON Lines, or another toolbox's file")
    add("--split", help="the split of a GT that has several (default: test, else val)")
    add("--as-stored", action="store_true", help="keep the labels that GT's benchmark leaves out")
    add(
        "--protocol",
        action="append",
        metavar="P",
        help="vg (default), oiv6, psg or psg-strict; repeat it for several in one pass",
    )
    add("--task", help="sgdet, sgcls or predcls; default: what the predictions state, else sgdet")
    add("--allow-cut", action="store_true", help="score graphs that `predict` cut for reading")
    add("--train", metavar="ANNOTATIONS", type=Path, help="training labels, for zero-shot recall")
    add(
        "--unseen",
        metavar="FILE",
        type=Path,
        help="a JSON list of [subject, predicate, object] names: a fixed zero-shot list",
    )
    add("--json", action="store_true", help="print the result as one JSON object")
    extra = parser.add_argument_group("on request").add_argument
    for flag, text in _EXTRAS.items():
        extra(flag, action="store_true", help=text)
    extra(
        "--bootstrap",
        nargs="?",
        type=int,
        const=1000,
        default=0,
        metavar="N",
        help="95%% intervals from N resamples of the images (default: 1000)",
    )
    extra("--baseline", metavar="PRED", type=Path, help="predictions to compare with, paired")
    extra("--report", metavar="FILE.html", type=Path, help="one page of scores, charts and images")


def run(args: argparse.Namespace) -> None:
    from mmsgg.evaluation import Evaluator, Options, format_result, match_file

    args.protocol = args.protocol or ["vg"]
    if args.report:
        _check_report(args.report, args.predictions)
        args.misses, args.bootstrap = True, args.bootstrap or 1000
    options = Options(**{field.name: getattr(args, field.name) for field in fields(Options)})
    truths = _read(args.truth, args.split, ["test", "val"], args.as_stored)
    if not truths.predicate_counts().any():
        raise InputError(f"{args.truth}: no image has a relation, so there is nothing to recall")
    seen = _read_seen(args.train, truths.vocabulary, args.as_stored) if args.train else None
    unseen = _read_unseen(args.unseen, truths.vocabulary) if args.unseen else None
    evaluator = Evaluator(truths.vocabulary, options, seen, unseen)

    files = [match_file(evaluator, truths, p) for p in (args.predictions, args.baseline) if p]
    result = evaluator.result(*(file.records for file in files))
    result["lines_left_out"] = len(files[0].other_images)
    result["warnings"] = [warning for file in files for warning in file.warnings()]
    for warning in result["warnings"]:
        print(f"mmsgg: warning: {warning}", file=sys.stderr)
    text = json.dumps(result, indent=1) if args.json else format_result(result, args.per_predicate)
    say(text)
    if args.report:
        from mmsgg.report import write_report

        write_report(args.report, result, evaluator, truths, files[0])
        print(f"Report: {args.report}", file=sys.stderr)


def _check_report(report: Path, predictions: Path) -> None:
    if report.suffix.lower() not in (".html", ".htm") or report.is_dir():
        raise InputError(f"{report}: --report takes a file whose name ends in .html")
    check_replaceable(report)
    if predictions.exists() and not predictions.is_file():
        raise InputError(f"{predictions}: --report reads the predictions twice, so needs a file")


def _read(path: Path, split: str | None, preferred: list[str], as_stored: bool) -> "Annotations":
    from mmsgg import formats
    from mmsgg.formats.source import Source

    source = Source(path)
    split = split or next((s for s in preferred if s in source.splits), None)
    filters = formats.Filters() if as_stored else source.benchmark_filters(split)
    annotations = formats.read(path, split, filters=filters)
    if dropped := filters.summary():
        note = f"as in the {source.reader.NAME} benchmark, {dropped}; --as-stored keeps them"
        print(f"mmsgg: {annotations.path}: {note}", file=sys.stderr)
    return annotations


def _read_seen(path: Path, vocabulary: "Vocabulary", as_stored: bool) -> "Collection[Triplet]":
    from mmsgg.evaluation import seen_triplets

    seen = seen_triplets(_read(path, "train" if path.is_dir() else None, ["train"], as_stored))
    if {predicate for _, predicate, _ in seen}.isdisjoint(vocabulary.predicates):
        raise InputError(
            f"{path}: these training labels have none of the ground truth's predicates"
        )
    return seen


def _read_unseen(path: Path, vocabulary: "Vocabulary") -> "Collection[Triplet]":
    from mmsgg.formats.json_files import read_json
    from mmsgg.graph.records import composed

    try:
        listed = read_json(path, list[tuple[str, str, str]])
    except InputError as error:
        raise InputError(
            f"{error}; --unseen takes a JSON list of [subject, predicate, object]"
        ) from None
    listed = [(composed(s), composed(p), composed(o)) for s, p, o in listed]
    entities, predicates = set(vocabulary.entities), set(vocabulary.predicates)
    for i, triplet in enumerate(listed):
        for role, known in enumerate((entities, predicates, entities)):
            if triplet[role] not in known:
                kind = ("subject", "predicate", "object")[role]
                cause = f"the unknown {kind} {triplet[role]!r}{suggestion(triplet[role], known)}"
                raise InputError(f"{path}: triplet {i} has {cause}")
    return listed
