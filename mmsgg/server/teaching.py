"""Fine-tunes on the finished images in a process of its own, and keeps the better model.

Each lesson is a folder, work_dirs/teach-N, with the labels that it saw, its log and its result.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from threading import Lock, Thread
from typing import Any

import msgspec
from msgspec import Struct

from mmsgg.errors import InputError
from mmsgg.formats.base import names_in_use
from mmsgg.formats.json_files import decoder, read_json
from mmsgg.graph import SceneGraph, Vocabulary, write_annotations
from mmsgg.graph.files import replacing
from mmsgg.inference.inferencer import SceneGraphInferencer
from mmsgg.server.labels import Labels
from mmsgg.server.worker import Model

MIN_IMAGES = 5
HELD_OUT = 0.2
# The first decides. Drafts are short, and on a few images one hit can swing a mean over predicates.
SCORES = ("R@20", "mR@20")
LESSON, PROGRESS, LOG, MODEL = "lesson.json", "progress.json", "output.log", "model.safetensors"


class Lesson(Struct, kw_only=True):
    """One run. `served` is the model that the first lesson of its line started from."""

    number: int
    served: str
    trained: list[str]
    held_out: list[str]
    before: dict[str, float] = {}
    after: dict[str, float] = {}
    kept: bool = False


def hold_out(names: Collection[str], trained: Collection[str], held: Collection[str]) -> set[str]:
    """A fifth of the images. None changes sides, or the earlier model would know the answers."""
    chosen = set(held).intersection(names)
    new = sorted({*names} - {*trained, *held}, key=lambda name: blake2b(name.encode()).digest())
    return chosen.union(new[: max(0, round(HELD_OUT * len(names)) - len(chosen))])


class Teacher:
    """`model` is the best so far, also after a restart.

    Args:
        load: loads a model file.
        options: further arguments of `mmsgg.cli.teach`.
    """

    def __init__(
        self,
        labels: Labels,
        served: Model,
        load: Callable[[str], SceneGraphInferencer],
        options: Collection[str] = (),
    ) -> None:
        self.labels, self.served, self.model = labels, served, served
        self._load, self._options, self._lock = load, options, Lock()
        self._process: subprocess.Popen | None = None
        self._watcher: Thread | None = None
        self._running: Lesson | None = None
        self._error: str | None = None
        self._root = labels.folder / "work_dirs"
        found = (read_json(path, Lesson) for path in self._root.glob(f"teach-*/{LESSON}"))
        own = (lesson for lesson in found if lesson.served == served.name)
        self.lessons = sorted(own, key=lambda lesson: lesson.number)
        if kept := [e for e in self.lessons if e.kept and (self._folder(e) / MODEL).is_file()]:
            self.model = self._model_of(kept[-1])

    def _folder(self, lesson: Lesson) -> Path:
        return self._root / f"teach-{lesson.number}"

    def _model_of(self, lesson: Lesson) -> Model:
        return Model(name := str(self._folder(lesson) / MODEL), self._load(name))

    def obstacle(self) -> str | None:
        """Why a lesson cannot start, if it cannot."""
        if self.served.name.lower().endswith(".onnx"):
            return "an ONNX file cannot be trained; serve the model file that it was exported from"
        if len(done := self.labels.done("train")) < MIN_IMAGES:
            return f"teaching needs {MIN_IMAGES} finished images, and the folder has {len(done)}"
        return None

    def start(self) -> None:
        with self._lock:
            if cause := "a lesson is already running" if self._running else self.obstacle():
                raise InputError(cause)
            lesson = self._prepare()
            folder = self._folder(lesson)
            command = sys.executable, "-P", "-m", "mmsgg.cli.teach", folder, self.model.name
            with (folder / LOG).open("wb") as log:
                # It ends when its input closes, so it does not outlive a server that is killed.
                self._process = subprocess.Popen(
                    [*command, *self._options], stdin=subprocess.PIPE, stdout=log, stderr=log
                )
            self._running, self._error = lesson, None
            self._watcher = Thread(target=self._watch, args=(lesson, self._process), daemon=True)
            self._watcher.start()

    def _prepare(self) -> Lesson:
        """Copies the finished labels, so that labelling can go on meanwhile."""
        records, own_val = self.labels.done("train"), self.labels.done("val")
        trained = {name for lesson in self.lessons for name in lesson.trained}
        earlier = {name for lesson in self.lessons for name in lesson.held_out}
        held = set(own_val) or hold_out(records, trained, earlier)
        graphs = dict[str, SceneGraph]()
        for name, record in (records | own_val).items():
            graphs[name] = graph = decoder(SceneGraph)(record.json)
            graph.image_id, graph.file_name = name, self.labels.path(name)
        parts = {"train": sorted(graphs.keys() - held), "val": sorted(held)}
        for what, names in zip(("training", "held-out"), parts.values(), strict=True):
            if not any(graphs[name].relations for name in names):
                raise InputError(f"no {what} image has a relation yet; finish a few more images")
        taken = (path.name.removeprefix("teach-") for path in self._root.glob("teach-*"))
        number = 1 + max(map(int, filter(str.isdecimal, taken)), default=0)
        lesson = Lesson(
            number=number, served=self.served.name, trained=parts["train"], held_out=parts["val"]
        )
        used = names_in_use(graphs.values())
        stuff = tuple(name for name in self.labels.stuff() if name in used.entities)
        vocabulary = Vocabulary(used.entities, used.predicates, stuff)
        for split, names in parts.items():
            path = self._folder(lesson) / "labels" / f"{split}.json"
            write_annotations(path, vocabulary, map(graphs.__getitem__, names))
        return lesson

    def _watch(self, lesson: Lesson, process: subprocess.Popen) -> None:
        folder = self._folder(lesson)
        try:
            with process:  # Leaving the block closes its input.
                status = process.wait()
            if self._process is None:
                shutil.rmtree(folder)
            elif status:
                self._error = f"{_last_words(folder / LOG, status)}. The log is {folder / LOG}"
            else:
                self._conclude(lesson, folder)
        except (InputError, OSError) as error:
            self._error = str(error)
        finally:
            self._running = None

    def _conclude(self, lesson: Lesson, folder: Path) -> None:
        result = read_json(folder / "metrics.json", dict)
        rows = result["start"], result.get("trained", result)
        lesson.before, lesson.after = ({name: row[name] for name in SCORES} for row in rows)
        gain = lesson.after[SCORES[0]] - lesson.before[SCORES[0]]
        lesson.kept = gain >= 0 and result.get("chosen") != "start"
        for checkpoint in folder.glob("*.pth"):
            checkpoint.unlink()
        model = self._model_of(lesson) if lesson.kept else self.model
        with replacing(folder / LESSON) as partial:
            partial.write_bytes(msgspec.json.encode(lesson))
        self.model = model
        self.lessons.append(lesson)

    def stop(self) -> None:
        """Ends a running lesson, and removes its folder."""
        with self._lock:
            process, self._process = self._process, None
            if process and self._watcher:
                process.kill()
                self._watcher.join()

    def status(self) -> dict[str, Any]:
        progress = None
        if running := self._running:
            progress = {"stage": "Loading the model", "step": 0, "steps": 0}
            with suppress(InputError):
                progress = read_json(self._folder(running) / PROGRESS, dict)
        lessons = [
            msgspec.structs.asdict(each)
            | {"trained": len(each.trained), "held_out": len(each.held_out)}
            for each in self.lessons
        ]
        return {
            "progress": progress,
            "error": self._error,
            "obstacle": self.obstacle(),
            "lessons": lessons,
            "taught": None if self.model is self.served else self.model.name,
        }


def _last_words(log: Path, status: int) -> str:
    text = log.read_text(errors="replace").strip()
    if "mmsgg: error: " in text:
        return text.rpartition("mmsgg: error: ")[2]
    return f"training ended with status {status}: {text.rpartition(chr(10))[2][:500]}"
