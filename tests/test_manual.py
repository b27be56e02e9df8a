"""The manual's commands parse, its names and links exist, and its quick steps run as written."""

import argparse
import ast
import json
import re
import runpy
import sys
from unittest.mock import patch

import pytest
from PIL import Image

from mmsgg.cli import main
from mmsgg.cli.options import changed_config
from mmsgg.config.loading import load_config, shipped_configs
from mmsgg.datasets.synthetic import dataset as scenes_dataset
from tests.helpers import manual
from tests.helpers.manual import PAGES, ROOT

each_page = pytest.mark.parametrize("page", PAGES)
# What stands for the reader's own config.
OWN_CONFIG = re.compile(r"[A-Z_]+|[\w-]+\.py")
CONFIG_NAME = re.compile(r"(dsgg|sgtr|sgtr-plus|layout|detr|dn-detr)_(r\d+|swin|tiny|owl)[\w{},-]*")
# These need a benchmark, the reader's own data or a download.
NOT_QUICK = re.compile(r"_r50|_r101|swin|_owl|built-in|my[-_]|photo\.jpg|_base_")


def call(argv):
    """Runs `mmsgg` or a tool in this process, and returns the exit status."""
    program, *arguments = argv
    if program == "mmsgg":
        return main(arguments)
    with patch.object(sys, "argv", argv), pytest.raises(SystemExit) as ended:
        runpy.run_path(str(ROOT / program), run_name="__main__")
    return ended.value.code


def unwrapped(argv):
    """The command that a shell script passes its arguments on to."""
    match argv:
        case ["tools/dist_train.sh", config, gpus, *options] if gpus.isdecimal() or gpus.isupper():
            return ["mmsgg", "train", config, *options]
        case ["tools/dist_test.sh", config, model, gpus, *options] if gpus.isalnum():
            return ["mmsgg", "test", config, model, *options]
        case ["tools/slurm_train.sh", _, _, config, folder, *options]:
            return ["mmsgg", "train", config, "--work-dir", folder, *options]
    return argv


class Parsed(BaseException):
    """Stops a program once it has its arguments."""


def parsed(argv):
    parse_args = argparse.ArgumentParser.parse_args

    def stop(*arguments):
        raise Parsed(parse_args(*arguments))

    with patch.object(argparse.ArgumentParser, "parse_args", stop), pytest.raises(Parsed) as found:
        call(unwrapped(argv))
    return found.value.args[0]


@pytest.fixture
def in_clone(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.syspath_prepend(ROOT / "tools")


@pytest.mark.parametrize(
    "text",
    sorted({step.text for page in PAGES for step in manual.steps(page) if not step.is_python}),
    ids=lambda text: text[:70],
)
def test_a_command_parses_and_its_configs_and_keys_exist(text, in_clone):
    args = parsed(manual.words(text))
    for config in getattr(args, "configs", [getattr(args, "config", None)]):
        if config and not OWN_CONFIG.fullmatch(config):
            cfg = changed_config(config, args) if "cfg_options" in args else load_config(config)
            assert cfg.model


@each_page
def test_commands_and_options_in_the_text_exist(page, in_clone, capsys):
    for text in filter(None, map(manual.command, manual.spans(page))):
        program, *rest = text.split()
        assert program == "mmsgg" or (ROOT / program).is_file(), text
        if program == "mmsgg" and rest:
            names = [word for word in rest[: 1 + (rest[0] == "data")] if word.isalpha()]
            with pytest.raises(SystemExit) as ended:
                main([*filter(str.islower, names), "--help"])
            known = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
            assert ended.value.code == 0 and set(re.findall(r"--[\w-]+", text)) <= known, text


@each_page
def test_configs_in_the_text_exist(page):
    named = " ".join(filter(CONFIG_NAME.fullmatch, manual.spans(page)))
    assert set(manual.words(named)) - {""} <= set(shipped_configs())


@each_page
def test_links_lead_to_files_and_headings(page):
    for path, anchor in manual.links(page):
        assert path.exists(), path
        assert not anchor or anchor in manual.anchors(path), f"{path}#{anchor}"


@each_page
def test_python_blocks_import_what_exists(page):
    for step in filter(lambda step: step.is_python, manual.steps(page)):
        for node in ast.parse(step.text).body:
            if re.match(r"(from|import) mmsgg", source := ast.unparse(node)):
                exec(source, {})


def test_the_new_method_page_shows_the_examples_own_config():
    shown = next(step.text for step in manual.steps("docs/new-method.md") if "_base_" in step.text)
    assert shown in (ROOT / "examples/distance_tiny_shapes.py").read_text()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A reader's folder, with some pictures. The built-in scenes are cut to one batch."""
    write = scenes_dataset.write_scenes
    monkeypatch.setattr(
        scenes_dataset, "write_scenes", lambda path, *given: write(path, 16, 6, 4, *given[3:])
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "photos").mkdir()
    for name in "picture.png", "photo.jpg", "photos/a.jpg":
        Image.open(ROOT / "docs/images/demo.png").convert("RGB").resize((320, 240)).save(name)
    return tmp_path


def follow(page, wanted=lambda text: not NOT_QUICK.search(text)):
    for step in filter(lambda step: wanted(step.text), manual.steps(page)):
        if step.is_python:
            exec(step.text, {})
        else:
            assert not call(manual.words(step.text, globs=True)), step.text


@pytest.mark.parametrize(
    ("page", "results"),
    [
        ("getting-started", ["report.html", "shapes/drawings/test_00003.png.png"]),
        ("new-method", ["graphs/graphs.jsonl"]),
        ("training", ["predictions.jsonl", "drawn"]),
        pytest.param(
            "ablations",
            ["work_dirs/ablation/table.md", "work_dirs/sgtr_tiny_shapes/sweep/val.png"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_page_runs_as_written(page, results, folder):
    follow(f"docs/{page}.md")
    assert [name for name in results if not (folder / name).exists()] == []


def test_the_guides_labels_pass_its_own_checks(folder):
    labels = next(text for kind, text in manual.blocks("docs/own-labels.md") if kind == "json")
    (folder / "my-data/images").mkdir(parents=True)
    (folder / "my-data/train.json").write_text(labels)
    for shade, image in enumerate(json.loads(labels)["images"]):
        Image.new("RGB", (640, 480), (shade, 0, 0)).save(f"my-data/images/{image['file_name']}")
    follow("docs/own-labels.md", lambda text: text.startswith("mmsgg data "))
    assert list(folder.glob("look/*.png"))


@pytest.mark.slow
def test_the_demos_model_is_exported_as_written(folder):
    pytest.importorskip("onnxruntime")
    follow("docs/getting-started.md", lambda text: text == "mmsgg demo")
    follow("docs/export.md", lambda text: text.startswith("mmsgg "))
    assert (folder / "model.onnx").exists() and (folder / "out/graphs.jsonl").exists()


@pytest.mark.slow
def test_the_built_in_model_runs_as_written(folder):
    follow("docs/getting-started.md", lambda text: "photo.jpg" in text)
    assert (folder / "graphs/drawings/photo.jpg.png").exists()
