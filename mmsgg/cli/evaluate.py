"""`mmsgg evaluate`: scores any model's predictions. Only `--model` imports torch."""

import argparse
import json
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import fields
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from mmsgg.cli.output import say
from mmsgg.cli.predict import add_model_arguments, load_inferencer
from mmsgg.errors import InputError, suggestion
from mmsgg.graph.files import check_replaceable, open_bytes, writing
from mmsgg.graph.predictions import prediction_line, read_predictions

if TYPE_CHECKING:
    from mmsgg.evaluation import Evaluator
    from mmsgg.evaluation.groups import Triplet
    from mmsgg.evaluation.offline import MatchedFile
    from mmsgg.graph import Annotations, SceneGraph, Vocabulary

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
    # With nargs="?", argparse would refuse `GT --json PRED`.
    add("predictions", metavar="PRED", type=Path, help="ours or another toolbox's").required = False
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
    model = parser.add_argument_group("predicting", "With --model in place of PRED.")
    add_model_arguments(model, "or built-in")
    model.add_argument("--out", metavar="FILE.jsonl", type=Path, help="keep the predictions")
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
    from mmsgg.evaluation import Evaluator, Options, match_file

    _check_arguments(args)
    args.protocol = args.protocol or ["vg"]
    if args.report:
        args.misses, args.bootstrap = True, args.bootstrap or 1000
    options = Options(**{field.name: getattr(args, field.name) for field in fields(Options)})
    truths = _read(args.truth, args.split, ["test", "val"], args.as_stored)
    if not truths.predicate_counts().any():
        raise InputError(f"{args.truth}: no image has a relation, so there is nothing to recall")
    seen = _read_seen(args.train, truths.vocabulary, args.as_stored) if args.train else None
    unseen = _read_unseen(args.unseen, truths.vocabulary) if args.unseen else None
    evaluator = Evaluator(truths.vocabulary, options, seen, unseen)

    files = [match_file(evaluator, truths, p) for p in (args.predictions, args.baseline) if p]
    with ExitStack() as stack:
        if args.model:
            out = args.out or Path(stack.enter_context(TemporaryDirectory()), "graphs.jsonl")
            files.insert(0, _match_model(evaluator, truths, out, args))
        _show(evaluator, truths, files, args)


def _match_model(
    evaluator: "Evaluator", truths: "Annotations", out: Path, args: argparse.Namespace
) -> "MatchedFile":
    """Matches each prediction as it is made, and writes it to `out`, where the report reads it."""
    from mmsgg.evaluation.offline import MatchedFile, match_all
    from mmsgg.inference.scoring import predict_truths, true_images

    images = true_images(truths)
    args.fast = bool(args.fast)  # As in `mmsgg test`, fp32 unless asked.
    infer = load_inferencer(args)

    def predicted() -> Iterator[tuple[int, "SceneGraph"]]:
        graphs = predict_truths(infer, truths, images, args.task or "sgdet")
        with writing(out) as path, open_bytes(path, "wb") as file:
            for number, graph in enumerate(graphs, 1):
                if args.out or args.report:
                    file.write(prediction_line(graph))
                yield number, graph

    matched = match_all(evaluator, truths, MatchedFile(args.model, predicted, "prediction"))
    matched.read = partial(read_predictions, out)
    own, true = infer.vocabulary, truths.vocabulary
    lacking = {*true.entities} - {*own.entities} | {*true.predicates} - {*own.predicates}
    if lacking and not infer.capabilities.open_vocabulary:
        example = f"{len(lacking)} of the ground truth's names, such as {min(lacking)!r}"
        matched.remarks.append(f"the model lacks {example}; their triplets count as missed")
    return matched


def _show(
    evaluator: "Evaluator",
    truths: "Annotations",
    files: list["MatchedFile"],
    args: argparse.Namespace,
) -> None:
    from mmsgg.evaluation import format_result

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


def _check_arguments(args: argparse.Namespace) -> None:
    report, predictions = args.report, args.predictions
    if (predictions is None) == (args.model is None):
        raise InputError("give either a file of predictions or --model, which makes them")
    if args.out and not (args.model and args.out.name.lower().endswith((".jsonl", ".jsonl.gz"))):
        raise InputError(f"{args.out}: --out keeps the predictions of --model, in a .jsonl file")
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{report}: --report takes a file whose name ends in .html")
    if report and predictions and predictions.exists() and not predictions.is_file():
        raise InputError(f"{predictions}: --report reads the predictions twice, so needs a file")
    if args.out and args.baseline and args.out.resolve() == args.baseline.resolve():
        raise InputError(f"{args.out}: --out would replace the baseline")
    for output in filter(None, (report, args.out)):
        check_replaceable(output)


def _read(path: Path, split: str | None, preferred: list[str], as_stored: bool) -> "Annotations":
    from mmsgg import formats
    from mmsgg.formats.source import Source

    source = Source(path)
    split = split or next((s for s in preferred if s in source.splits), None)
    filters = formats.Filters() if as_stored else source.benchmark_filters(split)
    annotations = formats.read(path, split, filters=filters)
    if dropped := filters.summary():
        note = f"as in the {source.reader.name} benchmark, {dropped}; --as-stored keeps them"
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
