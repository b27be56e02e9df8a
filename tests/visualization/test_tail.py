import re

import pytest
from matplotlib import rc_context
from PIL import Image

from mmsgg.errors import InputError
from mmsgg.visualization import plot_predicate_tail


def svg_texts(counts, tmp_path):
    with rc_context({"svg.fonttype": "none"}):
        plot_predicate_tail(counts, tmp_path / "tail.svg")
    return re.findall(r">([^<]*)</text>", (tmp_path / "tail.svg").read_text(encoding="utf-8"))


def test_every_name_of_a_long_vocabulary_is_written_commonest_first(tmp_path):
    texts = svg_texts({f"p{i}": i**2 for i in range(311)}, tmp_path)
    assert [t for t in texts if t.startswith("p")] == [f"p{i}" for i in reversed(range(311))]


@pytest.mark.filterwarnings("error::UserWarning")
def test_dollars_stay_text_on_a_log_scale(tmp_path):
    texts = svg_texts({"$\\nope{$": 2000, "$x$": 1, "骑": 0}, tmp_path)
    assert {"$\\nope{$", "$x$", "1", "10", "100", "1,000"} <= set(texts)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("counts", [{}, {"on": 0}])
def test_a_data_set_without_relations_has_a_chart(counts, tmp_path):
    plot_predicate_tail(counts, tmp_path / "new" / "tail.PNG")
    with Image.open(tmp_path / "new" / "tail.PNG") as image:
        assert image.format == "PNG"


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"tail\.json"):
        plot_predicate_tail({"on": 1}, tmp_path / "tail.json")


@pytest.mark.parametrize("suffix", [".png", ".svg", ".pdf", ".jpg", ".webp"])
def test_a_chart_replaces_a_chart_and_no_other_file(suffix, tmp_path):
    path = tmp_path / f"tail{suffix}"
    for _ in range(2):
        plot_predicate_tail({}, path)
    Image.new("RGB", (2, 2)).save(path, "PNG")
    with pytest.raises(InputError, match="mmsgg did not write it"):
        plot_predicate_tail({}, path)
    assert path.stat().st_size < 100
