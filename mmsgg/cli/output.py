"""What several commands print."""

import sys


def say(text: str) -> None:
    """Prints the text, with escapes for the letters that standard output's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def print_result(result: dict) -> None:
    """Prints a run's scores, once however many processes it has."""
    from mmengine.dist import is_main_process

    from mmsgg.evaluation import format_result

    if is_main_process():
        say(f"\nScores on the {result['split']} split\n{format_result(result)}")
