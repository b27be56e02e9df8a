import subprocess
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"


@pytest.mark.parametrize("name", ["dsgg", "panoptic"])
@pytest.mark.slow
def test_the_stock_side_has_none_of_our_layers(name, monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)
    from benchmark_models import build_ours, build_stock

    ours, stock = (
        {type(part).__module__.split(".")[0] for part in build(name, False, "cpu")[0].modules()}
        for build in (build_ours, build_stock)
    )
    assert "mmsgg" in ours - stock


@pytest.mark.slow
def test_each_side_gets_a_row_with_its_stages():
    options = ["--work", "infer", "train", "--size", "64", "96", "--repeats", "1", "--warm-up", "0"]
    command = [sys.executable, TOOLS / "benchmark.py", "sgtr-plus", *options]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = [line.split(" | ") for line in printed.splitlines()[2:]]
    assert [row[2] for row in rows] == ["stock", "stock-bf16", "ours", "ours-fast"] * 2
    assert rows[0][4] == "1 (1 to 1)" and "decoding" in rows[2][5] and "backward" in rows[4][5]
