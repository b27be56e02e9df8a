import json
import signal
import sys
from itertools import count, islice

import av
import cv2
import pytest

from mmsgg import SceneGraphInferencer
from mmsgg.cli import main
from mmsgg.inference.video import Video
from tests.helpers.clips import block, noise, write_clip
from tests.helpers.model_files import lines, model_file, saved


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return model_file(tmp_path_factory.mktemp("model") / "m.safetensors")


@pytest.fixture
def predict(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *args: main(["predict", "--model", str(model), "--out", "out", *map(str, args)])


def names(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def test_a_video_gives_frames_events_a_drawn_video_and_a_timeline(predict, tmp_path):
    write_clip(tmp_path / "a.mp4", [block(8)] * 20)
    for _ in range(2):  # The second run's folder holds the first one's drawn video.
        assert predict(".", "--draw", "--graphml") == 0
    graphs, out = lines(tmp_path / "out"), tmp_path / "out"
    places = [(f"a.mp4#{5 * i}", 5 * i, i / 2) for i in range(4)]
    assert [(g["image_id"], g["frame"], g["time"]) for g in graphs] == places
    assert all(g["entities"] == graphs[0]["entities"] for g in graphs)
    best, entities = graphs[0]["relations"][0], graphs[0]["entities"]
    ends = {end: entities[best[end]] for end in ("subject", "object")}
    assert json.loads((out / "events.jsonl").read_bytes().splitlines()[0]) == {
        **best,
        **{end: entity["track"] for end, entity in ends.items()},
        **{f"{end}_label": entity["label"] for end, entity in ends.items()},
        **{"video": "a.mp4", "start": 0, "end": 2},
    }
    assert names(out / "drawings") == ["a.mp4.mp4", "a.mp4.timeline.png"]
    with av.open(out / "drawings/a.mp4.mp4") as drawn:
        assert [frame.time for frame in drawn.decode()] == [0, 0.5, 1, 1.5]
    assert predict(saved(tmp_path / "b.png")) == 0
    assert names(out) == ["graphs.jsonl"]


def test_a_cut_off_video_gives_what_it_has_and_fails(predict, tmp_path, capsys):
    path = write_clip(tmp_path / "a.mkv", noise(40))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    (tmp_path / "b.mp4").write_text("no video")
    assert predict("a.mkv", "b.mp4", "--fps", 1, "--draw") == 1
    errors = capsys.readouterr().err
    assert "a.mkv: it is cut off at 1." in errors and "b.mp4: it cannot be read" in errors
    assert [g["time"] for g in lines(tmp_path / "out")] == [0, 1]
    assert names(tmp_path / "out/drawings") == ["a.mkv.mp4", "a.mkv.timeline.png"]


def test_on_error_keeps_the_frames_of_a_cut_off_video(model, tmp_path):
    path, errors = write_clip(tmp_path / "a.mkv", noise(40)), []
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    graphs = SceneGraphInferencer(model)(path, fps=1, on_error=errors.append)
    assert [graph.time for graph in graphs] == [0, 1]
    assert len(errors) == 1 and "a.mkv: it is cut off at 1." in str(errors[0])


def test_videos_among_a_folders_images_are_passed_over_aloud(predict, tmp_path, capsys):
    saved(tmp_path / "in/a.png")
    write_clip(tmp_path / "in/b.mp4", [block(0)])
    assert predict("in") == 0 and len(lines(tmp_path / "out")) == 1
    assert "passed over 1 video" in capsys.readouterr().err
    assert predict("in/a.png", "in/b.mp4") == 0 and len(lines(tmp_path / "out")) == 2


def test_ctrl_c_ends_a_camera_with_a_whole_result(predict, tmp_path, monkeypatch):
    class Camera:
        def __init__(self, index):
            self.reads = count()

        def read(self):
            if next(self.reads) == 5:
                signal.raise_signal(signal.SIGINT)
            return True, block(0)

        set = release = lambda *_: None

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    assert predict(0, "--fps", 100) == 0
    assert lines(tmp_path / "out")[0]["image_id"] == "camera 0#0"
    assert names(tmp_path / "out") == ["events.jsonl", "graphs.jsonl"]


def test_an_option_for_images_is_refused(predict, tmp_path, capsys):
    (tmp_path / "a.mp4").touch()
    assert predict("a.mp4", "--masks") == 1
    assert "--masks is for images" in capsys.readouterr().err


def test_a_missing_extra_is_named_with_its_command(predict, tmp_path, monkeypatch, capsys):
    (tmp_path / "a.mp4").touch()
    monkeypatch.setitem(sys.modules, "av", None)
    assert predict("a.mp4") == 1
    assert "video needs av; run: pip install av trackers" in capsys.readouterr().err


def test_an_endless_iterable_streams_and_unchanged_frames_skip_the_model(model):
    numbers = count()
    video = Video(block(8 * (i // 10)) for i in numbers)
    graphs = list(islice(video.graphs(SceneGraphInferencer(model)), 25))
    assert [graph.time for graph in graphs] == [i / 2 for i in range(25)]
    assert (video.predicted, next(numbers)) == (3, 27)
    assert graphs[24].draw().width > 64


def test_an_entity_keeps_its_track_without_a_relation(model):
    graphs = SceneGraphInferencer(model)([block(8)] * 2, fps=2, threshold=1)
    assert [graph.relations for graph in graphs] == [[], []]
    assert graphs[0].entities == graphs[1].entities and graphs[0].entities[0].track == 1
