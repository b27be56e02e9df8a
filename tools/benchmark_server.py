"""Measures `mmsgg serve` on loopback: its overhead, its answers under load, and a large folder.

It prints JSON. Reading the server's memory needs Linux.
"""

import argparse
import io
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image

from mmsgg.cli import exit_status
from mmsgg.cli.process import tune_process
from mmsgg.graph import Entity, Relation, SceneGraph, Vocabulary, write_annotations
from mmsgg.inference.inferencer import SceneGraphInferencer

CLIENTS = 16
# More than any cache holds, so that every request runs the network.
DISTINCT_IMAGES = 20


def image(seed: int) -> bytes:
    """A 640x480 JPEG of about a photograph's size."""
    pixels = np.random.default_rng(seed).integers(256, size=(90, 120, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((640, 480)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def write_folder(folder: Path, count: int) -> None:
    """Images that are all labelled, each with ten boxes and ten relations."""
    rng, names = random.Random(0), tuple(f"name {i}" for i in range(100))
    (first := folder / "0.jpg").write_bytes(image(0))

    def graph(index: int) -> SceneGraph:
        if index:
            (folder / f"{index}.jpg").hardlink_to(first)
        entities = [Entity(rng.choice(names), (10.5, 20.5, 300.5, 400.5)) for _ in range(10)]
        relations = [Relation(i, (i + 1) % 10, rng.choice(names)) for i in range(10)]
        return SceneGraph(file_name=f"{index}.jpg", entities=entities, relations=relations)

    write_annotations(folder / "train.json", Vocabulary(names, names), map(graph, range(count)))


@contextmanager
def server(model: str, folder: str) -> Iterator[tuple[int, int]]:
    """Yields the port and the process id of a new server."""
    options = "--model", model, "--data", folder, "--port", "0"
    command = sys.executable, "-m", "mmsgg", "serve", *options
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield int(re.findall(r":(\d+)/", process.stdout.readline())[0]), process.pid
        finally:
            process.terminate()


def send(port: int, method: str, path: str, body: bytes | None = None) -> tuple[Any, str]:
    """The answer, and its `Server-Timing`."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request(method, path, body)
        response = connection.getresponse()
        return json.loads(response.read()), response.getheader("Server-Timing", "")


def call(port: int, method: str, path: str, body: bytes | None = None) -> Any:
    return send(port, method, path, body)[0]


def milliseconds(job: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    job(*arguments)
    return round(1000 * (time.perf_counter() - start), 1)


def overhead(port: int, infer: SceneGraphInferencer, calls: int) -> dict[str, float]:
    """Medians over the same images, in turns. `added_ms` compares with an inferencer in this
    process, and so has the noise of two runs. `outside_model_ms` comes from one."""
    rows = []
    for content in map(image, range(DISTINCT_IMAGES, DISTINCT_IMAGES + calls)):
        own, start = milliseconds(infer, content), time.perf_counter()
        _, timing = send(port, "POST", "/v1/predict", content)
        served = 1000 * (time.perf_counter() - start)
        rows.append((own, served - own, served - float(timing.rpartition("=")[2])))
    names = "inferencer_ms", "added_ms", "outside_model_ms"
    return dict(zip(names, np.median(rows, axis=0).round(1).tolist(), strict=True))


def load(port: int, pid: int, seconds: float) -> dict[str, Any]:
    """Compares each answer with the one that its image got alone."""
    images, path = list(map(image, range(DISTINCT_IMAGES))), "/v1/predict?top_k=5"
    expected = [call(port, "POST", path, content) for content in images]
    assert len(set(map(str, expected))) == DISTINCT_IMAGES
    end = time.monotonic() + seconds

    def client(number: int) -> list[bool]:
        rng, right = random.Random(number), list[bool]()
        while time.monotonic() < end or not right:
            index = rng.randrange(DISTINCT_IMAGES)
            right.append(call(port, "POST", path, images[index]) == expected[index])
        return right

    with ThreadPoolExecutor(CLIENTS) as pool:
        results, memory = pool.map(client, range(CLIENTS)), []
        for _ in range(6):
            time.sleep(seconds / 6)
            status = Path(f"/proc/{pid}/status").read_text()
            memory.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) >> 10)
        right = [each for result in results for each in result]
    return {"answers": len(right), "wrong": right.count(False), "memory_mb": memory}


def editing(port: int, calls: int) -> dict[str, float]:
    def save(shift: int) -> float:
        labels = call(port, "GET", path := "/v1/folder/labels?name=0.jpg")
        labels["entities"][0]["bbox"][0] = shift % 100
        took = milliseconds(call, port, "PUT", path, json.dumps(labels).encode())
        assert call(port, "GET", path)["entities"] == labels["entities"]
        return took

    saves = list(map(save, range(calls)))
    lists = [milliseconds(call, port, "GET", "/v1/folder/images") for _ in range(5)]
    return {"list_ms": median(lists), "save_ms": median(saves), "slowest_save_ms": max(saves)}


def run(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_folder(Path(folder), args.images)
        with server(args.model, folder) as (port, pid):
            report = {
                "overhead": overhead(port, SceneGraphInferencer(args.model), args.calls),
                "load": load(port, pid, args.seconds),
                "folder": editing(port, args.calls),
            }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="built-in")
    parser.add_argument("--calls", type=int, default=30, help="of each kind that is timed")
    parser.add_argument("--seconds", type=float, default=60, help=f"of load by {CLIENTS} clients")
    parser.add_argument("--images", type=int, default=10_000, help="in the folder")
    tune_process()
    sys.exit(exit_status(run, parser.parse_args()))
