"""From a config and a released checkpoint to a model file."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmsgg import formats
from mmsgg.config.loading import load_config, shipped_configs
from mmsgg.convert.release import CHECKPOINT_SUFFIXES, open_release
from mmsgg.errors import InputError
from mmsgg.graph import Vocabulary
from mmsgg.modelfile import limits
from mmsgg.modelfile.loading import save_model
from mmsgg.models import SceneGraphModel
from mmsgg.models.pretrained.converter import Converter, Release
from mmsgg.models.pretrained.loading import load_strictly
from mmsgg.registry import MODELS, TASK_UTILS


def convert(
    cfg: Config, checkpoint: str | Path, out: str | Path, data: str | Path | None = None
) -> tuple[SceneGraphModel, str]:
    """Writes the model file `out`. Returns the model, and the name of the file that was read.

    Args:
        checkpoint: as it was downloaded: a file, or a folder or an archive that holds it.
        data: a data set whose names and training counts replace those of the benchmark.
    """
    cfg, out = deepcopy(cfg), Path(out)
    _check_out(out)
    with open_release(Path(checkpoint)) as release:
        converter = _converter(cfg, release)
        vocabulary, counts = _training_names(data) if data else converter.names(release)
        _check_sizes(converter, release, vocabulary, str(data or _name(cfg)))
        sizes = len(vocabulary.entities), len(vocabulary.predicates)
        cfg.model.num_classes, cfg.model.num_predicates = sizes
        with _naming(release):
            model = _build(cfg, converter.settings(release))
            model.set_vocabulary(vocabulary, counts)
            limits.check_weights(release.weights, release.path.stat().st_size)
            weights = converter.weights(release, model)
        load_strictly(model, weights, release.name)
    save_model(out, cfg, model)
    return model.eval(), release.name


def _check_out(out: Path) -> None:
    """Only a model file is replaced, and none gets a name that would be read as another kind."""
    suffix = out.suffix.lower()
    replaceable = out.is_file() and suffix == ".safetensors"
    if suffix in (*CHECKPOINT_SUFFIXES, ".onnx") or (out.exists() and not replaceable):
        raise InputError(f"--out: {out} is not written; give a name that ends in .safetensors")


def _converter(cfg: Config, release: Release) -> Converter:
    """The config's converter, if the release is of its method."""
    if not cfg.get("converter"):
        raise InputError(f"{_name(cfg)} has no released weights. {_identify(release)}")
    converter = TASK_UTILS.build(cfg.converter)
    if not converter.sizes(release.weights):
        raise InputError(f"{_name(cfg)} is for {converter.title}'s weights. {_identify(release)}")
    return converter


def _training_names(data: str | Path) -> tuple[Vocabulary, list[int]]:
    annotations = formats.read(data, "train")
    return annotations.vocabulary, annotations.predicate_counts().tolist()


def _check_sizes(converter: Converter, release: Release, names: Vocabulary, source: str) -> None:
    if not _fits(converter, release, len(names.entities), len(names.predicates)):
        raise InputError(
            f"{source} has {len(names.entities)} classes and {len(names.predicates)} predicates. "
            + _identify(release)
        )


def _fits(converter: Converter, release: Release, classes: int, predicates: int) -> bool:
    return converter.sizes(release.weights) in ((classes, predicates), (classes, None))


def _build(cfg: Config, settings: dict[str, Any]) -> SceneGraphModel:
    """Puts the release's own settings into `cfg`, and builds its model."""
    for key, value in settings.items():
        if isinstance(value, int | float):
            limits.check_number(value, key)
    before = deepcopy(cfg.model)
    cfg.merge_from_dict(settings)
    try:
        return MODELS.build({**cfg.model, "pretrained": None})
    except Exception as error:  # Given wrong arguments, a component may raise anything.
        if cfg.model == before:
            raise
        raise InputError(f"no model can be built with its settings: {error}") from error


@contextmanager
def _naming(release: Release) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{release.name} does not fit the model: it lacks {error}") from error
    except InputError as error:
        raise InputError(f"{release.name}: {error}") from error


def _identify(release: Release) -> str:
    """Says whose weights the release holds, and which config converts them."""
    found, titles = None, set()
    for name, cfg in convertible_configs():
        converter = TASK_UTILS.build(cfg.converter)
        titles.add(converter.title)
        if not (sizes := converter.sizes(release.weights)):
            continue
        found = f"{release.name} holds {converter.title}'s weights, for {sizes[0]} classes"
        found += "" if sizes[1] is None else f" and {sizes[1]} predicates"
        if _fits(converter, release, cfg.model.num_classes, cfg.model.num_predicates):
            return f"{found}: convert it with the config {name}"
    if found:
        return f"{found}: name the data set that it was trained on with --data DIR"
    return f"{release.name} holds the weights of none of these: {', '.join(sorted(titles))}"


def convertible_configs() -> Iterator[tuple[str, Config]]:
    """The shipped configs that state a converter. Reading all the others would take seconds."""
    for name, path in shipped_configs().items():
        if "\nconverter = " in path.read_text(encoding="utf-8"):
            yield name, load_config(path)


def _name(cfg: Config) -> str:
    return Path(cfg.filename or "the config").stem
