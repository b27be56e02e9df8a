from pathlib import Path

import pytest


@pytest.mark.slow
def test_true_graphs_of_moving_shapes_give_true_tracks_and_events(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    from benchmark_video import with_truth

    counts = with_truth(seed=0, fps=2)
    assert (counts["found"], counts["named"], counts["switches"]) == (160, 160, 0)
    assert counts["both"] > 0.85 * max(counts["said"], counts["held"])
