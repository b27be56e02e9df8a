"""`mmsgg search`."""

import argparse
import json
import sys
from pathlib import Path

from mmsgg.cli.output import say
from mmsgg.cli.own_code import import_own_code
from mmsgg.cli.predict import add_model_arguments
from mmsgg.errors import InputError
from mmsgg.graph.exports import one_line

SHEET = "search.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="its images are indexed on first use, subfolders too")
    add(
        "query",
        metavar="QUERY",
        help='in quotes, as "person riding bike"; any part may be *, and "and" joins triplets',
    )
    add("--top-k", type=int, default=10, metavar="K", help="how many images; default: 10")
    add("--json", action="store_true", help="print a JSON list with the matching relations")
    add("--draw", action="store_true", help=f"write a contact sheet, {SHEET}")
    add("--out", type=Path, metavar="D", help="the folder for the sheet; default: the current one")
    add("--no-update", action="store_true", help="search the index as it is, whatever has changed")
    add_model_arguments(parser, "default: the built-in model, which takes any words")


def run(args: argparse.Namespace) -> int:
    if args.out and not args.draw:
        raise InputError("--out is the folder for the contact sheet, so it needs --draw")
    if args.out and args.out.exists() and not args.out.is_dir():
        raise InputError(f"{args.out} is a file, not a folder")
    from mmsgg.inference.search import ImageIndex, draw_matches
    from mmsgg.visualization.saving import save_drawing

    if args.imports:
        import_own_code(args.imports)
    options = {name: getattr(args, name) for name in ("device", "batch_size", "fast")}
    index, failed = ImageIndex(args.folder, args.model, **options), []

    def report(error: InputError) -> None:
        failed.append(error)
        _note(f"error: {error}")

    matches = index.search(args.query, args.top_k, update=not args.no_update, on_error=report)
    if not failed and (faults := index.faults()):
        _note(f"{len(faults):,} unreadable image{'s' * (len(faults) > 1)} left out: {faults[0]}")
    if not matches and not len(index):
        cause = "no image is indexed yet" if args.no_update else "there is no readable image"
        raise InputError(f"{cause} in {args.folder}")
    reading = " and ".join(map(str, index.read(args.query)))
    if args.json:
        print(json.dumps([match.to_dict() for match in matches]))
    else:
        say(f"{'Best images' if matches else 'No image'} for {one_line(reading)}")
        for match in matches:
            say(f"  {match}")
    if args.draw:
        sheet = draw_matches(matches, args.query)
        _note(f"drawn in {save_drawing(sheet, args.out or Path(), SHEET, suffix='')}")
    return int(bool(failed))


def _note(text: str) -> None:
    print(f"mmsgg: {one_line(text)}", file=sys.stderr)
