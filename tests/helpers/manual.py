"""The commands, code and links of the Markdown pages."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATTERNS = ("*.md", "docs/*.md", "data/README.md", "configs/*/README.md")
PAGES = sorted(str(path.relative_to(ROOT)) for each in PATTERNS for path in ROOT.glob(each))
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
_OURS = re.compile(r"(?:\w+=\S+ )*(?:python |bash )?((?:mmsgg|tools/[\w.]+)(?: .*)?)$")


@dataclass
class Step:
    """One of our commands, without variables or interpreter, or else a block of Python."""

    text: str
    is_python: bool = False


def _read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    """Each fenced block's language and text."""
    return _BLOCK.findall(_read(page))


def prose(page):
    return _BLOCK.sub("", _read(page))


def spans(page):
    """What stands between backticks."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def command(line):
    """The line as a command of ours, up to any pipe or redirection; or None."""
    found = _OURS.match(line.strip())
    return found and re.split(r" (?:[|>;]|&&) ", found[1])[0]


def steps(page):
    for language, text in blocks(page):
        if language == "python":
            yield Step(text, is_python=True)
        elif language in ("bash", "sh", ""):
            yield from map(Step, filter(None, map(command, text.replace("\\\n", " ").splitlines())))


def words(text, globs=False):
    """The arguments as bash splits and expands them."""
    script = f"set {'+f' if globs else '-f'}; printf '%s\\0' {text}"
    return subprocess.check_output(["bash", "-c", script], text=True).split("\0")[:-1]


def links(page):
    """The relative links, as (file, anchor)."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", prose(page))):
        if not re.match(r"\w+:", target):
            name, _, anchor = target.partition("#")
            yield ((ROOT / page).parent / name if name else ROOT / page), anchor


def anchors(page):
    """The anchors that GitHub gives to the headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
