import pytest

from mmsgg.errors import InputError
from mmsgg.graph import predictions
from mmsgg.graph.predictions import prediction_line, read_predictions, write_predictions
from tests.helpers.scenes import random_pairs

GRAPHS = [prediction for _, prediction in random_pairs(0)]


@pytest.mark.parametrize("name", ["graphs.jsonl", "graphs.jsonl.gz"])
def test_what_is_written_is_read_back(tmp_path, name):
    write_predictions(tmp_path / name, iter(GRAPHS))
    assert list(read_predictions(tmp_path / name)) == list(enumerate(GRAPHS, 1))


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "graphs.jsonl"
    path.write_text("old")
    with pytest.raises(TypeError):
        write_predictions(path, [GRAPHS[0], object()])
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]


def test_windows_line_ends_a_bom_and_blank_lines_change_nothing(tmp_path):
    first, second = (prediction_line(graph).strip() for graph in GRAPHS[:2])
    (tmp_path / "p").write_bytes(b"\xef\xbb\xbf" + first + b"\r\n\r\n" + second)
    assert list(read_predictions(tmp_path / "p")) == [(1, GRAPHS[0]), (3, GRAPHS[1])]


def test_a_cut_off_archive_is_named(tmp_path):
    path = tmp_path / "graphs.jsonl.gz"
    write_predictions(path, GRAPHS)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"line \d: the gzip file is cut off"):
        list(read_predictions(path))


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(predictions, "MAX_LINE_BYTES", 100)
    write_predictions(tmp_path / "p", GRAPHS)
    with pytest.raises(InputError, match="line 1: the line is longer"):
        list(read_predictions(tmp_path / "p"))
