import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmsgg import ImageIndex, SceneGraphInferencer
from mmsgg.cli import main
from mmsgg.errors import InputError
from mmsgg.inference.search import store
from mmsgg.inference.search.own_names import KEPT_TRIPLETS, OwnNames
from tests.helpers.model_files import saved

MODEL = Path(__file__).parents[2] / "fixtures/v1-methods/dsgg/model.onnx"
NAMES = ["0.png", "1.png", "2.png", "3.png", "sub/4.png", "sub/é 5.png", "sub/6.png"]


@pytest.fixture(scope="module")
def infer():
    return SceneGraphInferencer(MODEL)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "TILE", 3)
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(NAMES):
        saved(tmp_path / "photos" / name, seed=seed)
    (tmp_path / "photos/notes.txt").write_text("no image")
    return tmp_path / "photos"


@pytest.fixture
def seen(monkeypatch):
    """The images that the model is run on."""
    images, entries = [], OwnNames.entries
    monkeypatch.setattr(OwnNames, "entries", lambda s, new: images.extend(new) or entries(s, new))
    return images


def triplets(graph):
    labels = [entity.label for entity in graph.entities]
    return [((labels[r.subject], r.predicate, labels[r.object]), r.score) for r in graph.relations]


def found(index, query="* * *"):
    return {match.image_id: match.score for match in index.search(query)}


@pytest.mark.parametrize("named", [(0, 1, 2), (0, 2), (1,), ()])
def test_images_rank_by_their_best_predicted_match(folder, infer, named):
    graphs = infer(folder, top_k=KEPT_TRIPLETS)
    wanted, expected = triplets(graphs[0])[20][0], {}
    for graph in graphs:
        if scores := [s for t, s in triplets(graph) if all(t[i] == wanted[i] for i in named)]:
            expected[graph.image_id] = max(scores)
    matches = infer.search(folder, " ".join(wanted[i] if i in named else "*" for i in range(3)))
    assert {match.image_id: match.score for match in matches} == pytest.approx(expected, rel=1e-4)
    assert [m.score for m in matches] == sorted((m.score for m in matches), reverse=True)
    best = matches[0]
    assert all(t[i] == wanted[i] for t, _ in triplets(best) for i in named)
    boxes = [e.bbox for graph in graphs if graph.key == best.key for e in graph.entities]
    assert np.abs(np.subtract(boxes, best.entities[0].bbox)).max(1).min() < 0.06


def test_and_takes_the_geometric_mean_and_a_name_alone_finds_entities(folder, infer):
    index = ImageIndex(folder, infer)
    name, predicate, _ = triplets(index.search("* * *")[0])[0][0]
    first, second = found(index, f"* {predicate} *"), found(index, name)
    expected = {key: (first[key] * second[key]) ** 0.5 for key in first.keys() & second}
    assert expected and found(index, f"* {predicate} * and {name}") == pytest.approx(expected, 1e-3)
    alone = index.search(name)[0]
    assert not alone.relations and {entity.label for entity in alone.entities} == {name}


def test_the_shortlist_comes_from_the_right_sketches(folder, infer):
    index = ImageIndex(folder, infer)
    index.update()
    with store.opened(index.path) as opened:
        sketches = opened.sketches()
        whole = np.array([list(opened.entry(image)[1].sketch) for image in sketches.ids])
        assert len(opened.tiled(0)) == 6 and len(whole) == 7
        for position, codes in enumerate(whole.T):
            np.testing.assert_allclose(sketches[position], (codes / 255) ** 4, rtol=1e-5)


def test_only_new_content_is_indexed(folder, infer, seen):
    index = ImageIndex(folder, infer)
    before = found(index)
    assert sorted(before) == sorted(NAMES) and found(index) == before and len(seen) == 7
    (folder / "0.png").unlink()
    (folder / "sub").rename(folder / "moved")
    shutil.copy(folder / "1.png", folder / os.fsdecode(b"caf\xe9.png"))
    times = (folder / "2.png").stat()
    saved(folder / "2.png", seed=20)
    os.utime(folder / "2.png", ns=(times.st_atime_ns, times.st_mtime_ns))
    after = found(index)
    assert len(seen) == 8 and len(after) == len(index) == 7 and "0.png" not in after
    assert after["moved/4.png"] == before["sub/4.png"] and after["2.png"] != before["2.png"]
    assert after["caf\\xe9.png"] == before["1.png"]


def test_an_interrupted_run_goes_on_and_an_unmounted_drive_loses_nothing(folder, infer, seen):
    index = ImageIndex(folder, infer)
    for path in index.pending()[:4]:
        index.add(path)
    assert len(index.search("* * *", update=False)) == 4
    assert ImageIndex(folder, infer).update() == 3
    folder.rename("away")
    folder.mkdir()
    assert found(index) == {}
    Path("away").replace(folder)
    assert len(found(index)) == len(seen) == 7


def test_new_weights_replace_the_index(folder):
    model = Path(shutil.copy(MODEL, "m.onnx"))
    (old := ImageIndex(folder, model)).update()
    os.utime(model, (0, 0))
    assert len(ImageIndex(folder, model).pending()) == 7 and not old.path.exists()


def test_a_damaged_index_is_named(folder, infer):
    (index := ImageIndex(folder, infer)).update()
    index.path.write_bytes(b"rubbish" * 1000)
    with pytest.raises(InputError, match=f"{index.path.name}.*Delete it"):
        index.search("* * *")


def test_the_command_reports_a_bad_image_once_and_never_finds_its_own_sheet(folder, capsys):
    (folder / "bad.jpg").write_text("?")
    mine = saved(folder / "search.png", seed=9).read_bytes()
    argv = ["search", "photos", "* * *", "--model", str(MODEL), "--json"]
    assert main([*argv, "--draw", "--out", "photos"]) == 1
    first = capsys.readouterr()
    assert "bad.jpg" in first.err and (folder / "search.png").read_bytes() == mine
    assert Image.open(folder / "search.1.png").width > 1000
    assert main(argv) == 0
    second = capsys.readouterr()
    assert second.out == first.out and "1 unreadable image" in second.err
    results = json.loads(second.out)
    assert len(results) == 8 and results[0]["score"] == results[0]["relations"][0]["score"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere", "star"], "nowhere: there is no such folder"),
        (["empty", "star"], "no readable image in empty"),
        (["photos", "stra above circle"], "did you mean 'star'"),
        (["photos", "star", "--top-k", "0"], "top-k must be"),
        (["photos", "star", "--out", "x"], "needs --draw"),
    ],
)
def test_mistakes_end_before_indexing(folder, seen, capsys, arguments, message):
    Path("empty").mkdir()
    assert main(["search", *arguments, "--model", str(MODEL)]) == 1
    assert message in capsys.readouterr().err and not seen


@pytest.mark.slow
def test_two_processes_index_one_folder_at_once_without_torch(folder):
    for seed in range(10, 40):
        saved(folder / f"{seed}.png", seed=seed)
    code = "import sys; sys.modules['torch'] = None; from mmsgg.cli import main; sys.exit(main())"
    argv = [sys.executable, "-c", code, "search", "photos", "* * *", "--json", "--model", MODEL]
    runs = [subprocess.Popen([*argv, "--top-k", "99"], stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(run.communicate()[0]) for run in runs)
    assert first == second and len(first) == 37
