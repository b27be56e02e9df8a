"""Measures search on a data set's images: how well it ranks them, and a query on a huge folder.

The indexes are made in a temporary cache. The huge one repeats the real entries, each in a row of
its own and with an empty file, so it needs as much disk as a real index of that size.
"""

import argparse
import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from mmsgg import formats, hub
from mmsgg.cli.process import tune_process
from mmsgg.inference.search import ImageIndex
from mmsgg.inference.search.index import file_stamp
from mmsgg.inference.search.store import opened

QUERIES = "person riding bike", "man on a bicycle", "* on table", "dog * * and person wearing hat"
FIRST, FOLDER_SIZE, RUNS = 5, 1000, 3


def ranking(index: ImageIndex, labelled: dict[tuple[str, str, str], set[str]]) -> None:
    """Asks for each triplet, and prints how often its images are among the first five."""
    found = [
        len(images & {m.key for m in index.search(", ".join(triplet), FIRST, update=False)})
        for triplet, images in labelled.items()
    ]
    hits, counts = np.array(found), np.array([len(images) for images in labelled.values()])
    for what, shares in {
        "triplets of exactly one image: that image": hits[counts == 1],
        "triplets: at least one of their images": hits > 0,
    }.items():
        print(f"{len(shares)} {what} is in the first {FIRST} for {shares.mean():.1%}")
    most, total = counts.clip(max=FIRST).sum(), counts.sum()
    print(
        f"{total} (triplet, image) pairs: {hits.sum() / total:.1%}, of {most / total:.1%} at most"
    )


def repeated(real: ImageIndex, folder: Path, count: int, model: str | None) -> ImageIndex:
    with opened(real.path) as store:
        entries = [store.entry(image)[1] for image in store.sketches().ids]
    folder.mkdir()
    index = ImageIndex(folder, model)
    for start in range(0, count, FOLDER_SIZE):
        (folder / str(start)).mkdir()
        with opened(index.path, writes=True) as store:
            for number in range(start, min(start + FOLDER_SIZE, count)):
                (file := folder / (path := f"{start}/{number}.jpg")).touch()
                store.put(
                    path, file_stamp(str(file)), b"%d" % number, entries[number % len(entries)]
                )
    assert not index.pending() and len(index) == count
    return index


def command(*arguments: str) -> tuple[float, float, float]:
    """The wall seconds, CPU seconds and peak MB of a whole `mmsgg search`."""
    start, argv = time.perf_counter(), [sys.executable, "-m", "mmsgg", "search", *arguments]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a data set folder")
    parser.add_argument("--split", default="test")
    parser.add_argument("--limit", type=int, default=100, help="how many of its images")
    parser.add_argument("--model")
    parser.add_argument(
        "--images", type=int, default=100_000, help="in the huge folder; 0 skips it"
    )
    parser.add_argument("--queries", nargs="+", default=QUERIES, help="to time")
    parser.add_argument("--no-ranking", action="store_true")
    args = parser.parse_args()
    tune_process()

    truths, labelled = formats.read(args.data, args.split), defaultdict(set)
    with TemporaryDirectory() as scratch:
        os.environ.setdefault("HF_HOME", str(hub.cache_folder().with_name("huggingface")))
        os.environ["XDG_CACHE_HOME"] = scratch
        (folder := Path(scratch, "real")).mkdir()
        for number in range(min(args.limit, len(truths))):
            file, graph = truths.picture_path(number).absolute(), truths[number]
            (folder / (name := f"{number}{file.suffix}")).symlink_to(file)
            for each in graph.relations:
                ends = graph.entities[each.subject].label, graph.entities[each.object].label
                labelled[ends[0], each.predicate, ends[1]].add(name)
        index, start = ImageIndex(folder, args.model), time.process_time()
        count = index.update()
        print(f"Indexed {count} images at {(time.process_time() - start) / count:.2f} CPU s each")
        if args.images:
            huge = repeated(index, Path(scratch, "huge"), args.images, args.model)
            print(
                f"{args.images:,} images: {huge.path.stat().st_size / args.images:,.0f} bytes each"
            )
            model = ["--model", args.model] if args.model else []
            for query in args.queries:
                runs = [command(str(huge.folder), query, *model) for _ in range(RUNS)]
                (wall, cpu, _), peak = np.median(runs, 0), np.max(runs, 0)[2]
                line = f"{wall:.2f} s, {cpu:.2f} CPU s (the first time {runs[0][1]:.2f})"
                print(f"  {query}: {line}, {peak:.0f} MB", flush=True)
        if not args.no_ranking:
            ranking(index, labelled)


if __name__ == "__main__":
    main()
