"""Files from the Hugging Face hub, at fixed revisions and checked. Nothing here needs torch."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from mmsgg.errors import DownloadError, InputError

OWL_VIT = "google/owlvit-base-patch32"
WEIGHTS = "model.safetensors"
#: The revision of each model that the shipped configs were run with, and its weights' SHA-256.
PINNED = {
    OWL_VIT: (
        "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
        "4dbe0399f0b7d7c8dddf1535a98769cc30743bebc877aea681998c8d984ce52b",
    ),
    "facebook/detr-resnet-50": (
        "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
        "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
    ),
    "facebook/sam-vit-base": (
        "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f",
        "892c410e496344e527255ccdcb2cb7244a609acb5389c7c4fdba1288f861c579",
    ),
    "timm/resnet50.tv_in1k": (
        "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
        "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    ),
}
USE_A_FOLDER = (
    "Without a network, copy the model's files into a folder and pass "
    "--cfg-options model.pretrained.repo=FOLDER"
)
COPY_THE_CACHE = (
    "The built-in model downloads OWL-ViT (613 MB) once. Without a network, run it on another "
    "machine first, and copy that machine's ~/.cache/huggingface to this one"
)


def cache_folder() -> Path:
    """Where mmsgg keeps what it can compute again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mmsgg")


def hub_file(repo: str, name: str, advice: str = USE_A_FOLDER) -> Path:
    """The file `name` of the local folder `repo`, or else of that hub model.

    A file is downloaded once. After that it needs no network, and does not follow later changes.
    """
    if Path(repo).is_dir():
        if not Path(repo, name).is_file():
            raise InputError(f"{repo}: the model's folder has no {name}")
        return Path(repo, name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    revision, digest = PINNED.get(repo, (None, None))
    try:
        found = try_to_load_from_cache(repo, name, revision=revision)
        if not isinstance(found, str):
            found = hf_hub_download(repo, name, revision=revision)
    except Exception as error:  # The client passes on the errors of whichever transport it uses.
        cause = next(iter(str(error).splitlines()), type(error).__name__)
        raise DownloadError(
            f"cannot fetch {name} of {repo} from huggingface.co ({cause}). {advice}"
        ) from error
    path = Path(found)
    # The client's cache names a file after its checksum.
    _check(path.resolve(), digest if digest and name == WEIGHTS else path.resolve().name)
    return path


def _check(path: Path, digest: str) -> None:
    """Compares a file with a SHA-256 or a git blob id, unless it has passed and not changed."""
    if len(digest) not in (40, 64):  # A cache without links, as on Windows, does not say.
        return
    status, passed = path.stat(), cache_folder() / "checked" / digest
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"
    with suppress(OSError, UnicodeError):
        if passed.read_text() == stamp:
            return
    start = hashlib.sha256() if len(digest) == 64 else hashlib.sha1(b"blob %d\0" % status.st_size)
    with path.open("rb") as file:
        if hashlib.file_digest(file, lambda: start).hexdigest() != digest:
            raise InputError(f"the download {path} fails its checksum. Delete it, and run again")
    with suppress(OSError):  # With a read-only home, the next start checks again.
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.write_text(stamp)
