"""The evaluator as an MMEngine metric."""

import logging
import os
import tempfile
import weakref
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any

from mmsgg.errors import InputError
from mmsgg.evaluation import Evaluator, Options, flat_scores
from mmsgg.evaluation.evaluator import Record
from mmsgg.evaluation.groups import Triplet
from mmsgg.graph.files import check_replaceable, naming
from mmsgg.graph.predictions import prediction_line, write_lines
from mmsgg.registry import METRICS

# isort: split
from mmengine import dist
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from mmsgg.datasets.dataset import vocabulary_of
from mmsgg.engine.graphs import to_graph
from mmsgg.engine.threshold import SHOWN, judge_shown


@METRICS.register_module()
class SceneGraphMetric(BaseMetric):
    """Matches each image on the rank that predicted it, and keeps only a small record.

    `evaluate` returns the scores as a flat dict and leaves the whole result in `result`, on
    every rank. Set `seen_triplets` for zero-shot recall; as counts, they also give the head,
    body and tail groups of a vocabulary that has no published ones.

    Args:
        out_file: Where to write all ranks' predictions as JSON Lines. Its folder must be shared.
        The others are the fields of `mmsgg.evaluation.Options`.
    """

    # Names carry no prefix; None would make MMEngine warn.
    default_prefix = ""

    def __init__(
        self,
        protocol: str | Sequence[str] = "vg",
        out_file: str | Path | None = None,
        task: str = "sgdet",
        entity_ap: bool = False,
        panoptic_quality: bool = False,
        phrase: bool = False,
        analyses: bool = False,
        misses: bool = False,
        bootstrap: int = 0,
    ) -> None:
        super().__init__()
        self.options = Options(
            protocol, task, phrase, entity_ap, panoptic_quality, analyses, misses, bootstrap
        )
        self.out_file = out_file and checked_out_file(out_file)
        self.seen_triplets: Collection[Triplet] | None = None
        self.results: list[Record] = []
        self.result: dict[str, Any] = {}
        #: On the first rank, the records behind `result`.
        self.records: list[Record] = []
        #: Whether records also hold what `least_shown` reads.
        self.calibrates = False
        self._evaluator: Evaluator | None = None
        self._part: IO[bytes] | None = None

    @property
    def evaluator(self) -> Evaluator:
        """Made anew for each pass, since `dataset_meta` arrives after construction."""
        if self._evaluator is None:
            vocabulary = vocabulary_of(self.dataset_meta)
            self._evaluator = Evaluator(vocabulary, self.options, self.seen_triplets)
        return self._evaluator

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            truth, graph = sample["gt_graph"], to_graph(sample, self.evaluator.vocabulary)
            try:
                record = self.evaluator.match(truth, graph)
            except InputError as error:
                raise InputError(f"the prediction for image {truth.key!r}: {error}") from None
            if self.calibrates:
                record[0].parts[SHOWN] = judge_shown(truth, graph, self.options.protocols[0].name)
            self.results.append(record)
            if self.out_file:
                graph.image_id = truth.key
                if not self._part:
                    self._part = _part_file(Path(self.out_file))
                    weakref.finalize(self, _remove, self._part)  # As after an error.
                with naming(Path(self.out_file)):
                    self._part.write(prediction_line(graph))
                    self._part.flush()

    def compute_metrics(self, results: list[Record]) -> dict[str, float]:
        self.evaluator.seen = self.seen_triplets
        self.records, self.result = results, self.evaluator.result(results)
        return flat_scores(self.result)

    def evaluate(self, size: int | None) -> dict[str, float]:
        """The scores over all ranks. MMEngine's own collection assumes a padding sampler."""
        try:
            if self._part:
                # The first rank may read it through a network file system, and Windows lets
                # nobody else open a file that is being written.
                os.fsync(self._part.fileno())
                self._part.close()
            ranks = dist.all_gather_object((self.results, self._part and self._part.name))
            if dist.is_main_process():
                self._finish([records for records, _ in ranks], [part for _, part in ranks], size)
            shared = [self.result]
            dist.broadcast_object_list(shared)
            self.result = shared[0]
            return flat_scores(self.result)
        finally:
            if self._part:
                _remove(self._part)
            self.results, self._evaluator, self._part = [], None, None

    def _finish(
        self, records: Sequence[list[Record]], parts: Sequence[str], size: int | None
    ) -> None:
        if self.out_file:
            write_lines(self.out_file, _merged_lines(records, parts))
        distinct = [record for _, record, first in _interleaved(records) if first]
        if size not in (None, len(distinct)):
            message = f"{len(distinct)} of the data set's {size} images were scored"
            print_log(message, "current", logging.WARNING)
        self.compute_metrics(distinct)


def checked_out_file(out_file: str | Path) -> Path:
    """The path for predictions, unless it names another format or a file that must stay."""
    check_replaceable(path := Path(out_file))
    if path.suffix.lower() in (".pkl", ".pickle"):
        raise InputError(
            f"{path}: predictions are written as JSON Lines, which `mmsgg evaluate` reads, and "
            f"not as a pickle. Name the file {path.with_suffix('.jsonl').name}"
        )
    return path


def _part_file(out_file: Path) -> IO[bytes]:
    """One rank's lines, beside `out_file`."""
    out_file.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{out_file.name}."
    return tempfile.NamedTemporaryFile(dir=out_file.parent, prefix=prefix, delete=False)


def _remove(part: IO[bytes]) -> None:
    with suppress(OSError):  # A full disk has been reported by now.
        part.close()
    Path(part.name).unlink(missing_ok=True)


def _interleaved(ranks: Sequence[list[Record]]) -> Iterator[tuple[int, Record, bool]]:
    """Each record in the sampler's order, with its rank and whether its image is new.

    A sampler pads at the end, so the first record of an image is the one to keep.
    """
    keys = set()
    for step in zip_longest(*ranks):
        for rank, record in enumerate(step):
            if record is not None:
                yield rank, record, record[0].key not in keys
                keys.add(record[0].key)


def _merged_lines(ranks: Sequence[list[Record]], parts: Sequence[str]) -> Iterator[bytes]:
    with ExitStack() as stack:
        files = {r: stack.enter_context(Path(p).open("rb")) for r, p in enumerate(parts) if p}
        for rank, _, first in _interleaved(ranks):
            line = files[rank].readline()
            if first:
                yield line
