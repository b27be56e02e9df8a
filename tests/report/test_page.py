import base64
import io
import json
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from PIL import Image

from mmsgg.cli import main

NAMES = ["<script>alert(1)</script>", '"><img src=x>', "$x^$ =1 骑"]
BOXES = [[2, 2, 20, 20], [30, 5, 60, 40]]


class Page(HTMLParser):
    """The tags, the text and the table rows of a file."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.words, self.rows = [], [], [[]]
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])

    def handle_endtag(self, tag):
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, data):
        if data.strip():
            self.words.append(data.strip())
            self.rows[-1].append(data.strip())


def record(key, predicates, **score):
    entities = [{"label": NAMES[i], "bbox": box, **score} for i, box in enumerate(BOXES)]
    relations = [{"subject": 0, "object": 1, "predicate": NAMES[p], **score} for p in predicates]
    return {"image_id": key, "file_name": "a.png", "entities": entities, "relations": relations}


@pytest.fixture
def evaluate(tmp_path):
    """One image is right, two confuse predicates, and one gives the other of two true ones."""
    cases = {NAMES[0]: ([0], [0]), "b": ([0], [2]), "c": ([0], [2]), "d": ([1, 2], [2])}
    truths = [record(key, true) for key, (true, _) in cases.items()]
    (tmp_path / "gt.json").write_text(json.dumps({"images": truths}))
    lines = [record(key, given, score=0.5) for key, (_, given) in reversed(cases.items())]
    lines.insert(1, record("not in the truth", [1], score=0.9))
    (tmp_path / "pred.jsonl").write_text("\n".join(map(json.dumps, lines)))
    files = [str(tmp_path / name) for name in ("gt.json", "pred.jsonl", "report.html")]
    return ["evaluate", *files[:2], "--report", files[2]]


@pytest.mark.parametrize("with_picture", [True, False])
def test_the_page_stands_alone_and_names_stay_text(evaluate, tmp_path, with_picture):
    if with_picture:
        Image.new("RGB", (64, 48), "teal").save(tmp_path / "a.png")
    assert main(evaluate) == 0
    page = Page(tmp_path / "report.html")
    assert set(NAMES) <= set(page.words)
    assert not {tag for tag, _ in page.tags} & {"script", "link"}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 4
    for source in sources:
        data = base64.b64decode(source.removeprefix("data:image/jpeg;base64,"))
        assert Image.open(io.BytesIO(data)).width > 400
    assert any("image is missing" in word for word in page.words) != with_picture


def test_the_page_has_the_scores_the_confusions_and_the_extremes(evaluate, tmp_path, capsys):
    assert main([*evaluate, "--json"]) == 0
    result, page = json.loads(capsys.readouterr().out), Page(tmp_path / "report.html")
    interval = "{low:.1f} to {high:.1f}".format(**result["intervals"]["R@20"])
    assert ["R", "recall", "37.5", interval] in [row[:4] for row in page.rows]
    assert ["wrong predicate", "62.5"] in [row[:2] for row in page.rows]
    assert [row for row in page.rows if row[:2] == [NAMES[0], NAMES[2]] and len(row) == 4] == [
        [NAMES[0], NAMES[2], "2", "66.7"]
    ]
    assert not any(row[:2] == [NAMES[1], NAMES[2]] for row in page.rows)
    shown = [page.words[i - 1] for i, word in enumerate(page.words) if word.startswith("R@20 ")]
    assert shown == [NAMES[0], "d", "b", "c"]


def test_a_report_replaces_no_input(evaluate, tmp_path, capsys):
    before = (tmp_path / "pred.jsonl").read_bytes()
    assert main([*evaluate[:-1], evaluate[2]]) == 1
    assert ".html" in capsys.readouterr().err
    assert (tmp_path / "pred.jsonl").read_bytes() == before


def test_a_report_needs_no_torch(evaluate):
    code = "import sys; sys.modules['torch'] = None; import mmsgg.cli as c; sys.exit(c.main())"
    subprocess.run([sys.executable, "-c", code, *evaluate], check=True, capture_output=True)


def test_a_report_replaces_a_report_and_no_other_page(evaluate, tmp_path, capsys):
    assert main(evaluate) == main(evaluate) == 0
    (tmp_path / "report.html").write_text("<p>mine</p>")
    assert main(evaluate) == 1
    assert "report.html: it exists and mmsgg did not write it" in capsys.readouterr().err
    assert (tmp_path / "report.html").read_text() == "<p>mine</p>"
