"""What a user gets who installs mmsgg and has no checkout, and the files that describe it."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from mmengine.fileio import load

import mmsgg
from mmsgg.datasets.synthetic.dataset import write_scenes
from tests.helpers.model_files import lines, saved

ROOT = Path(__file__).parents[1]
BUILD_SDIST = "from setuptools import build_meta; build_meta.build_sdist('..')"
METAFILES = sorted(ROOT.glob("configs/*/metafile.yml"))


def test_every_library_that_we_import_is_a_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    required = [*project["dependencies"], *extras["onnx"], *extras["server"]]
    declared = {re.match(r"[\w-]+", each)[0].replace("-", "_") for each in required}
    imported = set()
    for path in ROOT.glob("mmsgg/**/*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    # mmcv and OpenCV each come under several names. mmcv-lite brings both, and onnx protobuf.
    libraries = imported - sys.stdlib_module_names - {"mmsgg", "mmcv", "cv2", "google"}
    providers = packages_distributions()
    assert "torch" in libraries
    for library in libraries:
        names = {name.lower().replace("-", "_") for name in providers.get(library, [library])}
        assert names & declared, f"pyproject.toml does not ask for {library}"


def test_the_citation_has_our_version():
    assert load(ROOT / "CITATION.cff", file_format="yaml")["version"] == mmsgg.__version__


def test_the_model_index_imports_every_metafile():
    assert [ROOT / name for name in load(ROOT / "model-index.yml")["Import"]] == METAFILES != []


@pytest.mark.parametrize("path", METAFILES, ids=lambda path: path.parent.name)
def test_a_metafile_names_only_configs_weights_and_scores_that_exist(path):
    metafile = load(path)
    readmes = {
        each["Name"]: (ROOT / each["README"]).read_text() for each in metafile["Collections"]
    }
    assert metafile["Models"]
    for model in metafile["Models"]:
        name, readme = model["Name"], readmes[model["In Collection"]]
        assert (ROOT / model["Config"]).is_file()
        assert "Weights" not in model or (ROOT / model["Weights"]).is_file()
        rows = "".join(re.findall(rf"(?m)^\| `{re.escape(name)}`.*", readme))
        for result in model.get("Results", []):
            for metric, score in result["Metrics"].items():
                assert f"| {score} |" in rows, f"{name}: the README has another {metric}"


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in paths if path.is_file() and path.name[0] != "."}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment with a wheel, built from the source distribution, and this one's libraries."""
    folder = tmp_path_factory.mktemp("packaging")
    source, env = folder / "source", folder / "env"
    for name in "mmsgg", "configs":
        shutil.copytree(ROOT / name, source / name)
    for name in "pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-c", BUILD_SDIST, cwd=source)

    pip, alone = (sys.executable, "-m", "pip"), ("--no-deps", "--no-index", "--no-cache-dir")
    run(*pip, "wheel", *alone, "--no-build-isolation", *folder.glob("*.tar.gz"), cwd=folder)
    venv.create(env, symlinks=True)
    run(*pip, "--python", env / "bin/python", "install", *alone, *folder.glob("*.whl"), cwd=folder)
    # Python reads no .pth file in a folder that is added this way, so an editable mmsgg stays out.
    (site,) = env.glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return env


@pytest.mark.slow
def test_the_wheel_has_every_file_of_the_package_and_the_configs(installed):
    (package,) = installed.glob("lib/*/site-packages/mmsgg")
    source = installed.with_name("source")
    configs = {"configs" / path for path in files_in(source / "configs")}
    assert files_in(package) == files_in(source / "mmsgg") | configs


@pytest.mark.slow
def test_the_wheel_has_the_scripts_that_mim_runs(installed, tmp_path):
    (tools,) = installed.glob("lib/*/site-packages/mmsgg/.mim/tools")
    python, config = installed / "bin/python", tools.parents[1] / "configs/dsgg/dsgg_tiny_shapes.py"
    # With that text in the help, mim would add options of OpenMMLab 1.0.
    assert "--gpus" not in run(python, tools / "train.py", "-h", cwd=tmp_path)
    write_scenes(tmp_path / "scenes", train=4, val=2, test=2)
    options = "--launcher", "none", "--data", "scenes", "--work-dir", "run"
    run(python, tools / "train.py", config, *options, "--smoke", cwd=tmp_path)
    model = "run/model.safetensors"
    assert "R@20" in run(python, tools / "test.py", config, model, *options, cwd=tmp_path)


@pytest.mark.slow
def test_the_wheel_trains_tests_and_predicts_away_from_the_checkout(installed, tmp_path):
    def command(line):
        return run(installed / "bin/mmsgg", *line.split(), cwd=tmp_path)

    write_scenes(tmp_path / "scenes", train=4, val=2, test=2)
    command("train dsgg_tiny_shapes --data scenes --work-dir run --smoke")

    (tmp_path / "mine.py").write_text(
        '_base_ = "mmsgg::dsgg/dsgg_tiny_shapes.py"\nmodel = dict(task="predcls")'
    )
    command("test mine.py run/model.safetensors --data scenes --work-dir tested")
    (scores,) = tmp_path.glob("tested/**/metrics.json")
    assert json.loads(scores.read_text())["task"] == "predcls"

    saved(tmp_path / "photo.png")
    command("predict photo.png --model run/model.safetensors --out graphs --top-k 3 --draw")
    assert [len(graph["relations"]) for graph in lines(tmp_path / "graphs")] == [3]
    assert list(tmp_path.glob("graphs/drawings/photo*"))

    command("predict photo.png --out built-in --top-k 3")
    assert [len(graph["relations"]) for graph in lines(tmp_path / "built-in")] == [3]
