"""The process behind the page's Teach button: `python -m mmsgg.cli.teach FOLDER MODEL`.

It fine-tunes MODEL on FOLDER/labels, and reports how far it is in FOLDER/progress.json.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from threading import Thread
from typing import Any

from mmsgg.cli import exit_status
from mmsgg.cli.options import add_device_argument
from mmsgg.cli.own_code import add_import_argument, import_own_code
from mmsgg.cli.process import tune_process

BUILT_IN_RECIPE, OTHER_RECIPE = "layout_owl_finetune", "dsgg_r50_finetune"


def recipe(model: str, config: str | None) -> Any:
    """The config that fine-tunes `model`. By default, its own network and image pipeline go into
    a shipped recipe for small data sets."""
    from mmsgg.config.loading import load_config
    from mmsgg.modelfile.loading import read_model

    if model == "built-in" and not config:
        return load_config(BUILT_IN_RECIPE)
    stored = read_model(model).config
    is_layout = stored.model.relation_head.type == "LayoutHead"
    cfg = load_config(config or (BUILT_IN_RECIPE if is_layout else OTHER_RECIPE))
    cfg.load_from = model
    if not config and stored.model.detector.type != "OwlViT":
        cfg.model = stored.model
        cfg.model.decoder.pop("least_shown", None)  # Training sets it anew.
        first, *rest = stored.pipeline
        for loader in cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader:
            loader.dataset.pipeline = [first, {"type": "LoadSceneGraph"}, *rest]
    return cfg


def progress_hook(path: Path) -> type:
    from mmengine.hooks import Hook

    from mmsgg.registry import HOOKS

    def report(stage: str, step: int = 0, steps: int = 0) -> None:
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps({"stage": stage, "step": step, "steps": steps}))
        partial.replace(path)

    @HOOKS.register_module()
    class LessonProgressHook(Hook):
        priority = "VERY_HIGH"

        def before_train(self, runner: Any) -> None:
            report("Reading the labels")

        def after_train_iter(self, runner: Any, **_: Any) -> None:
            report("Training", runner.iter + 1, runner.max_iters)

        def before_val(self, runner: Any) -> None:
            report("Scoring on the held-out images")

        after_train = before_val

    return LessonProgressHook


def run(args: argparse.Namespace) -> None:
    from mmsgg.engine.runs import use_data
    from mmsgg.engine.training import train

    import_own_code(args.imports)
    cfg = recipe(args.model, args.config)
    cfg.work_dir = str(args.folder)
    if args.device:
        cfg.device = args.device
    use_data(cfg, args.folder / "labels")
    hook = {"type": progress_hook(args.folder / "progress.json").__name__}
    cfg.custom_hooks = [*cfg.get("custom_hooks", []), hook]
    train(cfg)


def _end_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model")
    parser.add_argument("--config")
    add_device_argument(parser)
    add_import_argument(parser)
    Thread(target=_end_with_input, daemon=True).start()
    tune_process()
    if hasattr(os, "nice"):
        os.nice(5)  # The page's drafts go first.
    return exit_status(run, parser.parse_args())


if __name__ == "__main__":
    sys.exit(main())
