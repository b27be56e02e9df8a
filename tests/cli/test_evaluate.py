import gzip
import io
import json
import re
import subprocess
import sys

import msgspec
import pytest

from mmsgg import formats
from mmsgg.cli import main
from mmsgg.graph.predictions import write_predictions
from tests.helpers import native_layouts as layouts
from tests.helpers.scenes import CASES, CAT, DOG, graph


@pytest.mark.parametrize("case", ["vg", "oiv6", "psg"])
def test_scores_equal_the_reference_evaluators(case, capsys):
    folder = CASES / case
    expected = json.loads((folder / "expected.json").read_text())
    arguments = [folder / "gt.json.gz", folder / "pred.jsonl.gz", "--json"]
    arguments += [f"--protocol={name}" for name in expected]
    arguments += [f"--train={path}" for path in folder.glob("train.*")]
    assert main(["evaluate", *map(str, arguments)]) == 0
    result = json.loads(capsys.readouterr().out)
    for protocol, values in expected.items():
        own = result.get(protocol, result)
        assert own["protocol"] == protocol
        assert {name: own[name] for name in values} == pytest.approx(values, abs=1e-6, rel=0)


def record(key, **changes):
    plain = json.loads(msgspec.json.encode(graph([CAT, DOG], (0, 1, "on", 0.5), key=key)))
    return plain | changes


def line(key, old="", new="", **changes):
    return json.dumps(record(key, **changes)).replace(old, new, 1) + "\n"


def normalised(key):
    return line(key, entities=[{"label": "cat", "bbox": [0.1, 0.1, 0.5, 1.02]}] * 2)


@pytest.fixture
def evaluate(tmp_path, capsys, monkeypatch):
    """Scores the given text against images a and b, giving (status, output, errors)."""
    monkeypatch.chdir(tmp_path)
    images = [record(key, file_name=f"{key}.jpg") for key in "ab"]
    (tmp_path / "val.json").write_text(json.dumps({"images": images}))

    def run(text, *options, truth="val.json"):
        (tmp_path / "p.jsonl").write_text(text)
        return main(["evaluate", truth, "p.jsonl", *options]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("", "ends at line 1 with 1 of .* missing: 'b'"),
        (line("a"), "line 2 .*repeated.* line 1"),
        (line("b", '"dog"', '"dogs"'), r"line 2 .*entities\[1\] .*label 'dogs'.*mean 'dog'"),
        (line("b", '"on"', '"by"'), r"line 2 .*relations\[0\] .*unknown predicate 'by'"),
        (line("b", '"dog"', '"DOG"'), "label 'DOG'.*mean 'dog'"),
        (line("b", "0.5", "NaN"), "line 2: non-finite score NaN"),
        (line("b", "0.5", "-Infinity"), "line 2: non-finite score -Infinity"),
        (line("b", "0.5", "1e999"), "line 2: .*out of range.*score"),
        (line("b", "1.0", '"inf"'), r"line 2 .*entities\[0\] .*non-finite score"),
        (line("b", "0.5", "null"), r"line 2 .*relations\[0\] has no score"),
        (line("b", '"object": 1', '"object": 2'), "line 2 .*object 2, but .* 2 entities"),
        (line("b", '"subject": 0', '"subject": -1'), "line 2 .*subject -1"),
        (line("b", "[12, 12, 22, 22]", "[12, 12, 10, 10]"), "line 2 .*x1, y1, x2, y2"),
        (line("b", "[12, 12", "[12, NaN"), "line 2: non-finite bbox"),
        (line("b")[:-40], "line 2: .*cut off"),
        (line("b", "[24, 24]", "[12, 48]"), r"line 2 .*size is \[12, 48\].*\[24, 24\]"),
        (line(None), "line 2: .*neither image_id nor file_name"),
        (line("b", '"dog"', "3"), "line 2: labels and predicates are names"),
        (line("b").strip() + line("b"), "line 2: predictions are JSON Lines"),
        ("[" + line("b"), "line 2: predictions are JSON Lines"),
    ],
    ids=lambda value: "" if "{" in value else value,
)
def test_a_fault_gets_one_message_with_its_line(evaluate, second, message):
    status, out, errors = evaluate(line("a") + second, "--protocol", "psg")
    assert (status, out, errors.count("\n")) == (1, "", 1)
    assert re.search(f"p.jsonl.*{message}", errors)


def test_normalised_boxes_are_pointed_out(evaluate, tmp_path):
    status, _, errors = evaluate(normalised("a") + normalised("b"))
    assert status == 1 and "line 1 and 1 more: all boxes look normalised" in errors
    status, _, errors = evaluate(line("a") + normalised("b"))
    assert status == 0 and "line 2: the boxes look normalised" in errors
    (tmp_path / "val.json").write_text(f'{{"images": [{normalised("a")}]}}')
    assert "val.json: image 'a': its boxes are fractions" in evaluate(line("a"))[2]


def test_other_images_and_other_sizes_are_reported_beside_clean_json(evaluate):
    _, out, errors = evaluate(line("z", "cat", "elk") + line("a") + line("b", width=48), "--json")
    result = json.loads(out)
    assert (result["R@20"], result["lines_left_out"]) == (100, 1)
    assert "line 1: left out" in errors and "line 3: width and height" in errors
    status, _, errors = evaluate(line("a", width=48) + line("b", width=48))
    assert status == 1 and "line 1 and 1 more: width and height" in errors


def test_a_folder_and_file_names_serve_as_well(evaluate):
    lines = line("a.jpg") + line("b.jpg")
    _, out, _ = evaluate(lines, "--split", "val", "--task", "predcls", "--json", truth=".")
    assert (json.loads(out)["R@20"], json.loads(out)["task"]) == (100, "predcls")


def test_the_tables_show_everything_that_was_asked_for(evaluate, tmp_path):
    (tmp_path / "old.jsonl").write_text(line("a") + line("b", relations=[]))
    (tmp_path / "unseen.json").write_text('[["cat", "on", "dog"]]')
    options = (
        "--protocol psg --protocol oiv6 --per-predicate --phrase --entity-ap --panoptic-quality "
        "--analyses --misses --bootstrap 5 --baseline old.jsonl --unseen unseen.json"
    )
    _, out, _ = evaluate(line("a") + line("b"), *options.split())
    rows = ["zR +100.00", "phrR +100.00", "PQ +100.00", "entity_AP50 +100.00", "on +2 +100.00"]
    rows += ["both small +2", "recalled +100.00", "R@20 +50.00 +50.00", "Protocol oiv6"]
    assert [row for row in rows if not re.search(f"^{row}", out, re.MULTILINE)] == []


def test_zero_shot_lists_of_other_names_are_refused(evaluate, tmp_path):
    (tmp_path / "unseen.json").write_text('[["cat", "dog", "on"]]')
    (tmp_path / "other.json").write_text(
        json.dumps({"images": [record("a")]}).replace('"on"', '"by"')
    )
    lines = line("a") + line("b")
    assert "triplet 0 has the unknown predicate" in evaluate(lines, "--unseen", "unseen.json")[2]
    assert "none of the ground truth's predicates" in evaluate(lines, "--train", "other.json")[2]


def test_torch_is_never_imported(evaluate):
    evaluate(line("a") + line("b"))
    code = (
        "import sys; from mmsgg.cli import main; "
        "sys.exit(main(['evaluate', 'val.json', 'p.jsonl']) or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [("{}".encode("utf-16"), "UTF-16"), (gzip.compress(b"{}"), "gzipped")],
    ids=["utf-16", "gzip"],
)
def test_a_file_that_is_not_utf_8_text_is_told_so(evaluate, tmp_path, capsys, content, message):
    (tmp_path / "p.jsonl").write_bytes(content)
    assert main(["evaluate", "val.json", "p.jsonl"]) == 1
    assert f"p.jsonl, line 1: the file is {message}" in capsys.readouterr().err


def test_swapped_files_get_a_message_that_gives_their_order(evaluate, capsys):
    evaluate(line("a"))
    assert main(["evaluate", "p.jsonl", "--json", "val.json"]) == 1
    assert re.search("val.json, line 1: .*GT comes before", capsys.readouterr().err)


def test_logits_are_pointed_out_where_the_protocol_drops_them(evaluate):
    lines = line("a") + line("b", "0.5", "-2.5")
    assert "line 2: oiv6 leaves out negative scores" in evaluate(lines, "--protocol", "oiv6")[2]
    assert evaluate(lines)[2] == ""


def test_names_from_another_system_match_and_print_on_any_terminal(evaluate, tmp_path, monkeypatch):
    def text(folder, name):
        return line(None, '"on"', json.dumps(name), file_name=f"{folder}{name}.jpg")

    truth, lines = text("x/", "pr\u00e8s"), text("x\\", "pre\u0300s")
    (tmp_path / "val.json").write_text(f'{{"images": [{truth}]}}')
    (tmp_path / "unseen.json").write_text(json.dumps([["cat", "pre\u0300s", "dog"]]))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert evaluate(lines, "--per-predicate", "--unseen", "unseen.json")[0] == 0
    assert re.search(rb"zR +100.00.*\npr\\xe8s +1 +100.00", sys.stdout.buffer.getvalue(), re.DOTALL)


def test_a_benchmark_is_scored_on_the_labels_that_its_config_keeps(tmp_path, capsys):
    truths = formats.read(layouts.write_gqa(tmp_path), "test")
    graphs = list(truths)
    for guess in graphs:
        guess.relations = [r for r in guess.relations if not r.predicate.startswith("to the")]
        for relation in guess.relations:
            relation.score = 1.0
    write_predictions(tmp_path / "p.jsonl", graphs)
    words = ["evaluate", str(tmp_path), str(tmp_path / "p.jsonl"), "--json"]
    for options, recall in ([], 100), (["--as-stored"], 50):
        assert main(words + options) == 0
        out, errors = capsys.readouterr()
        assert json.loads(out)["R@20"] == recall
        assert ("left out 4 relations" in errors) == (not options)


def test_cut_graphs_are_refused_unless_asked_for(evaluate):
    lines = line("a") + line("b", cut=True)
    status, out, errors = evaluate(lines)
    assert (status, out) == (1, "") and re.search("line 2 .*cut.*--model.*--top-k", errors)
    _, out, errors = evaluate(lines, "--allow-cut", "--json")
    assert json.loads(out)["R@20"] == 100 and "line 2: the graph was cut" in errors


def test_the_task_is_the_records_own(evaluate, tmp_path):
    lines = line("a", task="predcls") + line("b", task="predcls")
    assert json.loads(evaluate(lines, "--json")[1])["task"] == "predcls"
    assert "predicted as predcls, and cannot count as sgdet" in evaluate(lines, "--task=sgdet")[2]
    mixed = line("a") + line("b", task="predcls")
    assert re.search("line 2 .*mix the tasks sgdet and predcls", evaluate(mixed)[2])
    (tmp_path / "old.jsonl").write_text(line("a") + line("b"))
    assert "mix the tasks predcls and sgdet" in evaluate(lines, "--baseline", "old.jsonl")[2]


def test_unmarked_files_that_look_cut_or_given_are_scored_and_pointed_out(evaluate, tmp_path):
    (tmp_path / "val.json").write_text(json.dumps({"images": list(map(record, "abcde"))}))
    lines = "".join(line(key, file_name=key) for key in "abcde")
    _, out, errors = evaluate(lines, "--json")
    assert json.loads(out)["R@20"] == 100 and "--top-k" in errors and "--task predcls" in errors
    assert evaluate("".join(line(key, file_name=key, task="sgdet") for key in "abcde"))[2] == ""
