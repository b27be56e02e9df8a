import json
import shutil

import pytest
from fastapi.testclient import TestClient
from PIL import Image

from mmsgg.inference.inferencer import SceneGraphInferencer
from mmsgg.server.app import create_app
from mmsgg.server.labels import Labels
from mmsgg.server.teaching import Teacher
from mmsgg.server.worker import Model
from tests.helpers.serving import ONNX, WIDE


@pytest.fixture(scope="session")
def infer():
    return SceneGraphInferencer(ONNX)


@pytest.fixture
def folder(tmp_path):
    """Three images, and no labels."""
    (folder := tmp_path / "photos" / "sub").mkdir(parents=True)
    Image.open(WIDE).resize((400, 300)).save(folder.parent / "a.png")
    Image.open(WIDE).rotate(180).resize((400, 300)).save(folder.parent / "b.png")
    shutil.copy(WIDE, folder / "c é.png")
    return folder.parent


@pytest.fixture
def stored(folder):
    return lambda name="train.json": json.loads((folder / name).read_bytes())


@pytest.fixture
def app_of(infer):
    def make(folder=None, **options):
        model = Model(str(ONNX), infer)
        return create_app(model, folder and Teacher(Labels(folder), model, None), **options)

    return make


@pytest.fixture
def client_of(app_of):
    """A client that calls the app directly, through no socket."""
    return lambda *folder, **options: TestClient(app_of(*folder, **options), "http://127.0.0.1")
