"""From users' own images to scene graphs."""

import warnings
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from itertools import groupby, repeat
from operator import length_hint
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.inference.backends import Backend, Prepared, Proposals, Request, builtin, onnx
from mmsgg.inference.given import Given
from mmsgg.inference.inputs import Input, Source, find_pictures, is_video
from mmsgg.inference.postprocessing import to_record
from mmsgg.inference.prediction import Prediction
from mmsgg.inference.preprocessing import Preprocessor
from mmsgg.inference.selection import SelectingDecoder, Selection, name_ids
from mmsgg.inference.words.predicates import unfamiliar
from mmsgg.inference.words.vocabulary import VocabularySource, checked_names

BUILT_IN = "built-in"
MAX_BATCH = 16
MAX_LISTED = 20

OnError = Callable[[InputError], None] | None


class _Job(NamedTuple):
    source: Source
    given: Given | None
    image: Prepared
    words: Vocabulary

    @property
    def weight(self) -> int:
        """Its input pixels, or more for a huge original, at whose size masks are returned."""
        height, width = self.image.sizes.original
        return max(self.image.pixels[0].size, height * width // 8)


class SceneGraphInferencer:
    """Predicts scene graphs with a model file, which needs no config and no data set.

    No call changes an inferencer, so threads may share one.

    Args:
        model: a .safetensors model file, a .pth checkpoint or an exported .onnx file. By default
            the built-in model.
        device: as "cpu" or "cuda:1"; by default a GPU if there is one.
        batch_size: by default as many images as gain from running together, up to 16.
        progress: show a bar on standard error, if that is a terminal.
        fast: use int8 or bf16. By default only models on OWL-ViT do, on a CPU.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        device: Any = None,
        batch_size: int | None = None,
        progress: bool = True,
        fast: bool | None = None,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise InputError(f"the batch size must be at least 1, not {batch_size}")
        self.batch_size, self.progress = batch_size, progress
        self.backend = open_backend(Path(BUILT_IN if model is None else model), device, fast)
        self.vocabulary, self.capabilities = (
            self.backend.header.vocabulary,
            self.backend.capabilities,
        )
        self.preprocess = Preprocessor(self.backend.header)

    def __call__(
        self,
        inputs: Input | Iterable[Input],
        *,
        top_k: int | None = None,
        threshold: float | None = None,
        classes: Collection[str] | None = None,
        predicates: Collection[str] | None = None,
        vocabulary: VocabularySource | None = None,
        tidy: bool | None = None,
        all_entities: bool = False,
        fps: float | None = None,
        boxes: Sequence[Any] | None = None,
        labels: Sequence[Sequence[str] | None] | None = None,
        features: bool = False,
        attention: bool = False,
        masks: bool = False,
        on_error: OnError = None,
    ) -> list[Prediction]:
        """One graph for each image, in order and in the upright image's pixels.

        Args:
            inputs: paths of files or folders, globs, RGB arrays or PIL images; one or many.
            top_k, threshold, classes, predicates, vocabulary, tidy, all_entities: see `Selection`.
            fps: frames a second to take from a video. With it, any iterable of images is one.
            boxes: for each image, [M, 4] boxes, which become its entities, in that order.
            labels: for each image, its boxes' class names. Without them the model chooses.
            features: set each result's `node_features` and `edge_features`.
            attention: set each result's `attention`, for SGTR, SGTR+ and RelTR.
            masks: give each entity a `mask`, whatever the model.
            on_error: is given the error of an image that fails, which is then left out, or of a
                damaged video, whose frames are kept. By default the error is raised.
        """
        selection = Selection(
            top_k, threshold, classes, predicates, tidy, False, vocabulary, all_entities
        )
        if fps is not None or is_video(inputs):
            if boxes is not None or features or attention or masks:
                raise InputError("boxes, features, attention and masks are for images, not video")
            video = import_module("mmsgg.inference.video").Video(inputs, fps)
            return list(video.graphs(self, selection, on_error=on_error))
        sources = find_pictures(inputs)
        given = _paired(boxes, labels, len(sources))
        extras = {"features": features, "attention": attention, "masks": masks}
        return list(self.stream(sources, selection, given, on_error=on_error, **extras))

    def stream(
        self,
        sources: Iterable[Source],
        selection: Selection = Selection(),  # noqa: B008
        given: Iterable[Given | None] | None = None,
        *,
        features: bool = False,
        attention: bool = False,
        masks: bool = False,
        on_error: OnError = None,
    ) -> Generator[Prediction, None, None]:
        """Yields the graphs of `find_pictures(inputs)` as they are made, in constant memory."""
        self._check_support(given is not None, attention)
        selection, words = self._words(selection)
        usual = self._decoder(selection, words)
        with self._progress_bar(total := length_hint(sources)) as bar:
            task = bar.add_task("Predicting", total=total)
            for batch in self._batches(self._jobs(sources, given, words, on_error)):
                for own, group in groupby(batch, lambda job: job.words):
                    select = usual if own is words else self._decoder(selection, own)
                    yield from self._run(list(group), select, features, attention, masks)
                bar.advance(task, len(batch))

    def search(self, folder: str | Path, query: str, top_k: int = 10, **options: Any) -> list:
        """A folder's best images for a triplet such as "person riding bike": see `ImageIndex`."""
        index = import_module("mmsgg.inference.search").ImageIndex
        return index(folder, self, self.progress).search(query, top_k, **options)

    def _run(
        self,
        jobs: list[_Job],
        select: SelectingDecoder,
        features: bool,
        attention: bool,
        masks: bool,
    ) -> Iterator[Prediction]:
        """The graphs of images that share a vocabulary."""
        words = jobs[0].words
        other = None if words == self.vocabulary else words
        request = Request(attention, other, select.classes, select.predicates)
        for job, found in zip(
            jobs, self.backend([job.image for job in jobs], request), strict=True
        ):
            result = self._result(job, found, select, features)
            if masks:
                segment = import_module("mmsgg.inference.segmenting").shared_segmenter()
                segment(job.source.read(), result, words.stuff)
            yield result

    def _words(self, selection: Selection) -> tuple[Selection, Vocabulary]:
        """The selection to apply, and the vocabulary to score. Points out unfamiliar predicates."""
        if not self.capabilities.open_vocabulary:
            return selection, self.vocabulary
        rest, words = selection.as_words(self.vocabulary)
        if selection.vocabulary is None and selection.classes is not None:
            for name in (each for each in words.entities if "," in each):
                warnings.warn(f"{name!r} is read as one class, with its comma", stacklevel=1)
        learnt = self.capabilities.learnt_predicates
        if learnt and (lost := unfamiliar(words.predicates, self.vocabulary.predicates, learnt)):
            listed = ", ".join(map(repr, lost[:MAX_LISTED])) + ", ..." * (len(lost) > MAX_LISTED)
            cause = f"the model learnt no predicate like {listed}"
            if len(lost) == len(words.predicates):
                raise InputError(f"{cause}. Try plainer English, or train it on your own labels")
            warnings.warn(
                f"{cause}, so it never gives {'those' if lost[1:] else 'that'}", stacklevel=1
            )
        # Among given boxes, the classes still choose which are related.
        return rest if selection.classes is None else replace(rest, classes=words.entities), words

    def _decoder(self, selection: Selection, words: Vocabulary) -> SelectingDecoder:
        decoder = self.backend.postprocessor.decoder
        return SelectingDecoder(decoder, selection, words, self.capabilities.calibrated)

    def _progress_bar(self, total: int) -> Progress:
        console = Console(stderr=True, force_jupyter=False)
        hidden = not (self.progress and console.is_terminal) or total < 2
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        options: dict[str, Any] = {"transient": True, "redirect_stdout": False, "disable": hidden}
        return Progress(*columns, console=console, **options)

    def _check_support(self, boxes: bool, attention: bool) -> None:
        exported = self.backend.header.path.suffix.lower() == onnx.SUFFIX
        if boxes and not self.capabilities.given_boxes:
            raise InputError(
                "given boxes need the model file, and not its ONNX export"
                if exported
                else "this model cannot take given boxes; the built-in one and DSGG's can"
            )
        if attention and not self.capabilities.attention:
            raise InputError(
                "attention needs an SGTR, SGTR+ or RelTR model file, and not an ONNX file"
            )

    def _jobs(
        self,
        sources: Iterable[Source],
        given: Iterable[Given | None] | None,
        words: Vocabulary,
        on_error: OnError,
    ) -> Iterator[_Job]:
        def prepare(source: Source, boxes: Given | None) -> _Job:
            image = self.preprocess(source.read())
            try:
                own = words if given is None else self._add_boxes(image, boxes, words)
            except InputError as error:
                raise InputError(f"{source.name}: {error}") from error
            return _Job(source, boxes, image, own)

        items = zip(sources, repeat(None) if given is None else given, strict=given is not None)
        # A source of unknown length, such as a camera, may not have its next frames yet.
        lead = (self.batch_size or MAX_BATCH) if length_hint(sources) else 0
        for future in _ahead(prepare, items, lead):
            try:
                yield future.result()
            except InputError as error:
                if on_error is None:
                    raise
                on_error(error)

    def _add_boxes(self, image: Prepared, given: Given | None, words: Vocabulary) -> Vocabulary:
        """Returns the image's vocabulary, to which an open model adds the boxes' labels."""
        if given is None:
            raise InputError("no boxes are given for it")
        image.boxes = given.checked_boxes(*image.sizes.original[::-1])
        if len(image.boxes) > (limit := self.capabilities.given_boxes):
            raise InputError(f"it has {len(image.boxes)} boxes, and the model takes {limit}")
        if given.labels is None:
            return words
        if self.capabilities.open_vocabulary and len(given.labels):
            names = checked_names(given.labels, "class")
            if new := tuple(name for name in names if name not in words.entities):
                words = msgspec.structs.replace(words, entities=words.entities + new)
        image.labels = np.array(name_ids(given.labels, words.entities, "class"))
        return words

    def _batches(self, jobs: Iterable[_Job]) -> Iterator[list[_Job]]:
        batch: list[_Job] = []
        for job in jobs:
            batch.append(job)
            heavy = sum(job.weight for job in batch) >= self.backend.batch_pixels
            if (heavy and not self.batch_size) or len(batch) == (self.batch_size or MAX_BATCH):
                yield batch
                batch = []
        if batch:
            yield batch

    def _result(
        self, job: _Job, proposals: Proposals, select: SelectingDecoder, features: bool
    ) -> Prediction:
        source, given, image, words = job
        graph = self.backend.postprocessor(proposals, select)
        if image.boxes is not None:  # To the digit, which scaling there and back is not.
            graph = graph._replace(entities=graph.entities.having(bboxes=image.boxes))
        elif not select.selection.full:
            related = graph.relations.ends()
            alone = np.isin(graph.entities.queries, select.standing)
            alone[related] = False
            order = np.argsort(-graph.entities.scores, kind="stable")
            graph = graph.keep(np.r_[related, order[alone[order]]])
        fields = {"image_id": source.image_id, "file_name": source.file_name, "cut": select.cut}
        record = to_record(graph, words, image.sizes.original, image.task, **fields)
        result = Prediction(**msgspec.structs.asdict(record))
        result.source, (entities, relations, _) = source, graph
        for entity, mask in zip(result.entities, (given and given.masks) or (), strict=False):
            entity.mask = mask
        if proposals.attention:
            result.attention = {k: maps[relations.nodes] for k, maps in proposals.attention.items()}
        if features:
            result.node_features = entities.features
            result.edge_features = np.c_[(*entities.features[relations.pairs.T], relations.logits)]
        return result


def open_backend(path: Path, device: Any, fast: bool | None) -> Backend:
    """The backend for a file, by its name. torch is imported only if it is needed."""
    if str(path) != BUILT_IN and not path.is_file():
        raise InputError(f"{path}: no such model file")
    if str(path) == BUILT_IN and builtin.is_cpu(device):
        return builtin.BuiltInBackend(fast)
    if path.suffix.lower() == onnx.SUFFIX:
        return onnx.OnnxBackend(path, device, fast)
    return import_module("mmsgg.inference.backends.pytorch").TorchBackend(path, device, fast)


def _ahead(work: Callable[..., _Job], items: Iterable[tuple], lead: int) -> Iterator[Future[_Job]]:
    """`work(*item)` for each item, run on a thread at most `lead` steps before its use."""
    pool, waiting = ThreadPoolExecutor(1), deque[Future[_Job]]()
    try:
        for item in items:
            waiting.append(pool.submit(work, *item))
            if len(waiting) > lead:
                yield waiting.popleft()
        yield from waiting
    finally:
        pool.shutdown(cancel_futures=True)


def _paired(boxes: Sequence | None, labels: Sequence | None, count: int) -> list[Given] | None:
    if boxes is None:
        if labels is not None:
            raise InputError("labels belong to boxes, which are not given")
        return None
    for name, lists in ("boxes", boxes), ("labels", labels):
        if lists is not None and len(lists) != count:
            raise InputError(f"{name} needs one list for each of {count} images, not {len(lists)}")
    return [Given(each, None if labels is None else labels[i]) for i, each in enumerate(boxes)]
