import asyncio
import io
import json
import socket
import subprocess
import sys
from threading import Event

import httpx2
import pytest
from PIL import Image

from mmsgg.cli import main
from mmsgg.inference.inferencer import SceneGraphInferencer
from mmsgg.server import guard
from mmsgg.server.app import create_app
from mmsgg.server.worker import Model
from tests.helpers.serving import FIXTURES, ONNX, WIDE

IMAGE = WIDE.read_bytes()
TOKEN = "a-secret-of-some-length"


def test_the_record_is_the_commands(client_of, capsys):
    main(["predict", str(WIDE), "--model", str(ONNX), "--json", "--top-k", "7"])
    expected = json.loads(capsys.readouterr().out)
    del expected["file_name"]
    client, form = client_of(), {"files": {"image": ("wide.png", IMAGE)}}
    assert len(expected["relations"]) == 7
    assert client.post("/v1/predict?top_k=7", content=IMAGE).json() == expected | {"image_id": 0}
    assert client.post("/v1/predict?top_k=7", **form).json() == expected
    assert client.post("/v1/predict", data={"top_k": "7"}, **form).json() == expected


def test_names_may_be_repeated_listed_or_json(client_of, infer):
    client, names = client_of(), list(infer.vocabulary.predicates[:2])
    expected = infer(IMAGE, predicates=names, top_k=9)[0].to_json()
    assert expected != infer(IMAGE, top_k=9)[0].to_json()
    for given in names, ", ".join(names), json.dumps(names):
        answer = client.post("/v1/predict", params={"predicates": given, "top_k": 9}, content=IMAGE)
        assert answer.text == expected


def test_given_boxes_become_the_entities(app_of):
    from fastapi.testclient import TestClient

    infer = SceneGraphInferencer(FIXTURES / "v1/model.safetensors")
    client = TestClient(create_app(Model("", infer)), "http://localhost")
    boxes, labels = [[6, 3, 16, 12], [3, 12, 27, 23]], ["cup", "café table"]
    for given in json.dumps(boxes), ["6,3,16,12", "[3, 12, 27, 23]"]:
        params = {"boxes": given, "labels": labels}
        record = client.post("/v1/predict", params=params, content=IMAGE).json()
        assert [(e["bbox"], e["label"]) for e in record["entities"]] == [
            *zip(boxes, labels, strict=True)
        ]
        assert record["task"] == "predcls"


@pytest.mark.parametrize(
    ("query", "body", "cause"),
    [
        ("", b"", "no image"),
        ("", str(WIDE).encode(), "not a"),
        ("", IMAGE[:100], "cannot be read"),
        ("top_k=0", IMAGE, "top_k: Input should be greater"),
        ("threshold=nan", IMAGE, "threshold"),
        ("classes=unicorn", IMAGE, "the model has no class 'unicorn'"),
        ("classes=[1]", IMAGE, "not a JSON list of names"),
        ("boxes=1,2,x", IMAGE, "is not boxes"),
        ("labels=cup", IMAGE, "labels belong to boxes"),
        ("model=other.onnx", IMAGE, "model: Extra inputs"),
        ("vocabulary=train.json", IMAGE, "vocabulary: Extra inputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_cause(client_of, query, body, cause):
    answer = client_of().post(f"/v1/predict?{query}", content=body)
    assert answer.status_code == 422 and cause in answer.json()["detail"]


def test_a_bad_form_gets_its_cause(client_of):
    client, kind = client_of(), {"content-type": "multipart/form-data; boundary=x"}
    assert "form" in client.post("/v1/predict", content=IMAGE, headers=kind).json()["detail"]
    answer = client.post("/v1/predict", data={"top_k": "many"}, files={"image": IMAGE})
    assert answer.status_code == 422 and "top_k" in answer.json()["detail"]


def async_client(app):
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost")


@pytest.mark.parametrize(("headers", "most"), [({}, 2), ({"content-length": "100000"}, 0)])
def test_a_large_body_is_refused_before_it_is_read(app_of, monkeypatch, headers, most):
    monkeypatch.setattr(guard, "MAX_BODY_BYTES", 1500)
    sent = []

    async def pieces():
        for _ in range(100):
            sent.append(bytes(1000))
            yield sent[-1]

    answer = asyncio.run(
        async_client(app_of()).post("/v1/predict", content=pieces(), headers=headers)
    )
    assert (answer.status_code, len(sent)) == (413, most)


class Watched:
    """A backend that counts its calls, and waits until it may go on."""

    def __init__(self, backend):
        self.backend, self.calls, self.go = backend, 0, Event()

    def __getattr__(self, name):
        return getattr(self.backend, name)

    def __call__(self, *arguments):
        self.calls += 1
        assert self.go.wait(60)
        return self.backend(*arguments)


@pytest.fixture
def watched(infer, monkeypatch):
    monkeypatch.setattr(infer, "backend", Watched(infer.backend))
    return infer.backend


def test_a_full_queue_refuses_and_the_others_get_their_own_answers(watched, app_of):
    async def ask():
        client = async_client(app_of(queue=3))
        calls = [client.post(f"/v1/predict?top_k={k}", content=IMAGE) for k in range(1, 5)]
        tasks = list(map(asyncio.create_task, calls))
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        assert (await client.get("/health")).status_code == 200
        watched.go.set()
        return [*await asyncio.gather(*tasks), await client.post("/v1/predict", content=IMAGE)]

    *served, refused, later = asyncio.run(ask())
    assert [len(answer.json()["relations"]) for answer in served] == [1, 2, 3]
    assert (refused.status_code, refused.headers["retry-after"], later.status_code) == (
        503,
        "1",
        200,
    )


def test_a_remembered_image_gives_the_same_graphs_without_the_network(watched, client_of, infer):
    watched.go.set()
    client, names = client_of(), infer.vocabulary
    options = [{}, {"threshold": 0.001}, {"classes": names.entities[1:]}, {"top_k": 5}]
    options += [{"predicates": names.predicates[:1]}, {}]

    def graphs(**more):
        return [client.post("/v1/predict", params=o | more, content=IMAGE).json() for o in options]

    remembered = graphs(remember=True)
    assert watched.calls == 1 and remembered == graphs()
    other = (FIXTURES / "v1-methods/images/tall.png").read_bytes()
    assert client.post("/v1/predict?remember=1", content=other).text == infer(other)[0].to_json()


def test_the_drawing_and_the_description(client_of):
    client = client_of()
    assert Image.open(io.BytesIO(client.post("/v1/draw", content=IMAGE).content)).format == "PNG"
    description = client.get("/openapi.json").json()
    named = {each["name"] for each in description["paths"]["/v1/predict"]["post"]["parameters"]}
    assert named >= {
        "classes",
        "predicates",
        "threshold",
        "top_k",
        "tidy",
        "masks",
        "boxes",
        "labels",
    }
    assert "bbox" in description["components"]["schemas"]["Entity"]["properties"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:9000", "origin": "http://localhost:9000"}, 200),
        ({"host": "[::1]:8000", "sec-fetch-site": "same-origin"}, 200),
        ({"host": "other.example"}, 403),
        ({"host": "127.0.0.1.other.example:8000"}, 403),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://127.0.0.1:9000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
    ],
)
def test_other_sites_are_refused(client_of, headers, status):
    assert client_of().post("/v1/predict", content=IMAGE, headers=headers).status_code == status


def test_a_token_guards_all_but_health(client_of):
    client, named = client_of(token=TOKEN), {"host": "lab.example"}
    statuses = [client.get(path).status_code for path in ("/health", "/", "/?token=é", "/v1/model")]
    assert statuses == [200, 401, 401, 401]
    assert client.get("/v1/model", headers=named | {"authorization": f"Bearer {TOKEN}"}).is_success
    assert client.get(f"/?token={TOKEN}").url.query == b"" and client.get("/v1/model").is_success
    assert client.get("/v1/model", headers={"origin": "http://other.example"}).status_code == 403


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--host", "0.0.0.0"], "needs a token"),
        (["--host", ""], "needs a token"),
        (["--host", "0.0.0.0", "--token", "short"], "at least 12"),
        (["--data", "nowhere"], "no such folder"),
    ],
)
def test_the_command_refuses_before_it_listens(options, cause, capsys, monkeypatch):
    monkeypatch.delenv("MMSGG_TOKEN", raising=False)
    monkeypatch.setattr(socket, "socket", None)
    assert main(["serve", *options]) == 1 and cause in capsys.readouterr().err


def test_a_taken_port_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert main(["serve", "--port", port := str(other.getsockname()[1])]) == 1
    assert f"cannot listen on 127.0.0.1, port {port}" in capsys.readouterr().err


@pytest.mark.slow
def test_the_benchmark_loses_no_answer():
    tool = FIXTURES.parents[1] / "tools/benchmark_server.py"
    options = "--model", ONNX, "--seconds", "1", "--calls", "3", "--images", "20"
    report = json.loads(subprocess.check_output([sys.executable, tool, *options]))
    assert report["load"]["answers"] >= 16 and report["load"]["wrong"] == 0
