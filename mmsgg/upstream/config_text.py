"""A runner formats its config four times with yapf, which takes seconds before every run."""

from pprint import pformat

from mmengine.config import Config


class QuickConfig(Config):
    """A config whose text is plain Python literals."""

    @property
    def pretty_text(self) -> str:
        lines = (
            f"{key} = {pformat(value, width=100, compact=True, sort_dicts=False)}\n"
            for key, value in sorted(self.to_dict().items())
        )
        return "".join(lines)
