"""From users' own pictures to scene graphs."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from threading import Lock
from typing import Any

import msgspec
import torch
from mmdet.structures import DetDataSample
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from mmsgg.engine.graphs import to_graph
from mmsgg.errors import InputError
from mmsgg.inference.attention import recording_attention, relation_attention
from mmsgg.inference.backends.onnx import SUFFIX, ExportedModel, read_exported
from mmsgg.inference.given import Given
from mmsgg.inference.inputs import Input, Source, find_pictures
from mmsgg.inference.jobs import Job, ahead, load, with_boxes
from mmsgg.inference.prediction import Prediction
from mmsgg.inference.selection import SelectingDecoder, Selection, drop_unrelated
from mmsgg.modelfile import builtin
from mmsgg.modelfile.loading import read_model
from mmsgg.models.accelerate.onednn import bound_kernel_caches
from mmsgg.models.accelerate.precision import fast_mode
from mmsgg.models.adapters import Adapter
from mmsgg.models.sgtr.head import SGTRHead

MAX_BATCH = 16
# A batch ends at this many network-input pixels. A CPU gains nothing from batching photographs.
CPU_PIXELS, GPU_PIXELS = 200_000, 4_000_000
# By default, pictures of this many input pixels run in fast mode. Smaller ones gain more from
# running together.
FAST_PIXELS = 50_000


class SceneGraphInferencer:
    """Predicts scene graphs with a model file, which needs no config and no data set.

    Args:
        model: a .safetensors model file, a .pth checkpoint or an exported .onnx file. By default
            the built-in model.
        device: as "cpu" or "cuda:1"; by default a GPU if there is one.
        batch_size: by default as many pictures as gain from running together, up to 16.
        progress: show a bar on standard error, if that is a terminal.
        fast: use bf16 where the hardware has it. By default that is done for photographs on a CPU,
            each on its own, since bf16 rounds a picture differently in a batch.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        device: str | torch.device | None = None,
        batch_size: int | None = None,
        progress: bool = True,
        fast: bool | None = None,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise InputError(f"the batch size must be at least 1, not {batch_size}")
        self.batch_size, self.progress, self.fast = batch_size, progress, fast
        self.device = _usable(device)
        bound_kernel_caches()
        path = Path(builtin.NAME if model is None else model)
        if path.suffix.lower() == SUFFIX:
            if device is not None and self.device.type != "cpu":
                raise InputError(f"{path}: an ONNX file runs on the CPU, not on {device!r}")
            if fast:
                raise InputError(f"{path}: an ONNX file runs in fp32, and has no fast mode")
            self.device, self.fast = torch.device("cpu"), False
            stored, self.model = read_exported(path)
        else:
            stored = read_model(path)
            self.model = stored.build().to(self.device)
        self.vocabulary = stored.vocabulary
        self.pipeline = stored.build_pipeline()
        self._decoder = self.model.decoder
        # Without its weights, which the model has copied.
        self._stored = replace(stored, weights={}, training={})
        self._lock = Lock()

    def __call__(
        self,
        inputs: Input | Iterable[Input],
        *,
        top_k: int | None = None,
        threshold: float | None = None,
        classes: Collection[str] | None = None,
        predicates: Collection[str] | None = None,
        tidy: bool | None = None,
        boxes: Sequence[Any] | None = None,
        labels: Sequence[Sequence[str] | None] | None = None,
        features: bool = False,
        attention: bool = False,
        on_error: Callable[[InputError], None] | None = None,
    ) -> list[Prediction]:
        """One graph for each picture, in order and in the upright picture's pixels.

        Args:
            inputs: paths of files or folders, globs, RGB arrays or PIL images; one or many.
            top_k, threshold, classes, predicates, tidy: see `Selection`.
            boxes: for each picture, [M, 4] boxes, which become its entities, in that order.
            labels: for each picture, its boxes' class names. Without them the model chooses.
            features: set each result's `node_features` and `edge_features`.
            attention: set each result's `attention`, for SGTR and SGTR+.
            on_error: is given the error of a picture that fails, which is then left out.
                By default the error is raised.
        """
        sources = find_pictures(inputs)
        selection = Selection(top_k, threshold, classes, predicates, tidy)
        given = _paired(boxes, labels, len(sources))
        extras = {"features": features, "attention": attention}
        return list(self.stream(sources, selection, given, on_error=on_error, **extras))

    def stream(
        self,
        sources: Sequence[Source],
        selection: Selection = Selection(),  # noqa: B008
        given: Sequence[Given | None] | None = None,
        *,
        features: bool = False,
        attention: bool = False,
        on_error: Callable[[InputError], None] | None = None,
    ) -> Generator[Prediction, None, None]:
        """Yields the graphs of `find_pictures(inputs)` as they are made, in constant memory."""
        decoder = SelectingDecoder(self._decoder, selection, self.vocabulary)
        self._check_support(given is not None, attention)
        console = Console(stderr=True, force_jupyter=False)
        hidden = not (self.progress and console.is_terminal) or len(sources) < 2
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        options: dict[str, Any] = {"transient": True, "redirect_stdout": False, "disable": hidden}
        with Progress(*columns, console=console, **options) as bar:
            task = bar.add_task("Predicting", total=len(sources))
            for batch in self._batches(self._jobs(sources, given, on_error)):
                for _, jobs in groupby(batch, self._group):
                    yield from self._run(list(jobs), decoder, features, attention)
                bar.advance(task, len(batch))

    def _check_support(self, boxes: bool, attention: bool) -> None:
        head = self.model.relation_head
        matches_boxes = type(self.model.adapter).given_cost is not Adapter.given_cost
        if boxes and not (matches_boxes and "sgcls" in head.tasks):
            raise InputError("this model cannot take given boxes; the built-in one and DSGG's can")
        if boxes and isinstance(self.model, ExportedModel):
            raise InputError("given boxes need the model file, and not its ONNX export")
        if attention and (isinstance(self.model, ExportedModel) or not isinstance(head, SGTRHead)):
            raise InputError("attention needs an SGTR or SGTR+ model file, and not an ONNX file")

    def _jobs(
        self,
        sources: Sequence[Source],
        given: Sequence[Given | None] | None,
        on_error: Callable[[InputError], None] | None,
    ) -> Iterator[Job]:
        def prepare(index: int) -> Job:
            job = load(sources[index], self.pipeline)
            if given is None:
                return job
            limit = self.model.detector.num_queries
            return with_boxes(job, given[index], self.vocabulary.entities, limit)

        for future in ahead(prepare, len(sources), self.batch_size or MAX_BATCH):
            try:
                yield future.result()
            except InputError as error:
                if on_error is None:
                    raise
                on_error(error)

    def _batches(self, jobs: Iterable[Job]) -> Iterator[list[Job]]:
        budget = CPU_PIXELS if self.device.type == "cpu" else GPU_PIXELS
        batch: list[Job] = []
        for job in jobs:
            batch.append(job)
            heavy = not self.batch_size and sum(job.weight for job in batch) >= budget
            if heavy or len(batch) == (self.batch_size or MAX_BATCH):
                yield batch
                batch = []
        if batch:
            yield batch

    def _is_fast(self, job: Job) -> bool:
        if self.fast is not None:
            return self.fast
        return self.device.type == "cpu" and job.inputs[0].numel() >= FAST_PIXELS

    def _group(self, job: Job) -> object:
        """Neighbours in a batch run together if this is the same for them."""
        return id(job) if self.fast is None and self._is_fast(job) else job.task

    def _run(
        self, jobs: list[Job], decoder: SelectingDecoder, features: bool, attention: bool
    ) -> list[Prediction]:
        data = {"inputs": [j.inputs for j in jobs], "data_samples": [j.sample for j in jobs]}
        recording = recording_attention(self.model.relation_head) if attention else nullcontext()
        precision = fast_mode(self.device.type) if self._is_fast(jobs[0]) else nullcontext()
        with self._lock, torch.inference_mode(), precision, recording:
            self.model.decoder, self.model.task = decoder, jobs[0].task
            try:
                with self._stored.naming_faults("does not run"):
                    samples = self.model.test_step(data)
            finally:
                self.model.decoder = self._decoder
        return [self._result(*each, features) for each in zip(jobs, samples, strict=True)]

    def _result(self, job: Job, sample: DetDataSample, features: bool) -> Prediction:
        if job.boxes is None:
            sample.pred_instances = drop_unrelated(sample.pred_instances, sample.pred_relations)
        result = Prediction(**msgspec.structs.asdict(to_graph(sample, self.vocabulary)))
        result.source, result.file_name = job.source, job.source.file_name
        if job.boxes is not None:  # To the digit, which scaling there and back is not.
            for entity, box in zip(result.entities, job.boxes.tolist(), strict=True):
                entity.bbox = tuple(box)
        if "attention" in sample:
            result.attention = relation_attention(sample)
        if features:
            nodes, relations = sample.pred_instances.features.float(), sample.pred_relations
            edges = torch.cat([nodes[relations.pairs].flatten(1), relations.logits], dim=1)
            result.node_features, result.edge_features = nodes.cpu().numpy(), edges.cpu().numpy()
        return result


def _usable(device: str | torch.device | None) -> torch.device:
    try:
        return torch.empty(
            0, device=device or ("cuda" if torch.cuda.is_available() else "cpu")
        ).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"the device {device!r} cannot be used: {cause}") from error


def _paired(boxes: Sequence | None, labels: Sequence | None, count: int) -> list[Given] | None:
    if boxes is None:
        if labels is not None:
            raise InputError("labels belong to boxes, which are not given")
        return None
    for name, lists in ("boxes", boxes), ("labels", labels):
        if lists is not None and len(lists) != count:
            raise InputError(
                f"{name} needs one list for each of {count} pictures, not {len(lists)}"
            )
    return [Given(each, None if labels is None else labels[i]) for i, each in enumerate(boxes)]
