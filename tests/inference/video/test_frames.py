from fractions import Fraction
from itertools import count

import cv2
import numpy as np
import pytest
from PIL import Image

from mmsgg.errors import InputError
from mmsgg.inference.video import frames
from mmsgg.inference.video.frames import CameraFrames, ChangeDetector, FileFrames, GivenFrames
from tests.helpers.clips import block, noise, write_clip


def read(path, fps=2):
    source = FileFrames(str(path), fps)
    return list(source), source


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a b:c.mov"])
def test_two_frames_a_second_are_taken(name, tmp_path):
    taken, source = read(write_clip(tmp_path / name, [block(2 * i) for i in range(17)]))
    assert [(f.number, f.time) for f in taken] == [(0, 0), (5, 0.5), (10, 1), (15, 1.5)]
    assert np.abs(taken[2].pixels.astype(int) - block(20)).mean() < 2
    assert source.fault is None and source.end == pytest.approx(1.7, abs=0.11)


def test_a_variable_frame_rate_keeps_its_times(tmp_path):
    times = [5, 5.1, 5.2, 8, 8.2, 8.55]
    taken, source = read(write_clip(tmp_path / "a.mkv", [block(0)] * 6, times))
    assert [(f.number, f.time) for f in taken] == [(0, 0), (3, 3), (5, 3.55)]
    assert source.fault is None


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_turned_as_a_player_turns_them(turns, mirrored, tmp_path):
    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)  # Anticlockwise, then mirrored.

    ((frame,), _) = read(write_clip(tmp_path / "a.mp4", [block(4)], prepare=prepare))
    upright = np.rot90(block(4), turns)[:, :: -1 if mirrored else 1]
    assert np.abs(frame.pixels.astype(int) - upright).mean() < 2


def test_pixels_are_made_square(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    ((frame,), _) = read(write_clip(tmp_path / "a.mp4", [block(4)], prepare=prepare))
    assert frame.pixels.shape == (48, 96, 3)


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_cut_off_file_gives_its_frames_and_a_fault(name, options, tmp_path):
    path = write_clip(tmp_path / name, noise(40), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 45 // 100])
    taken, source = read(path)
    assert [f.time for f in taken] == [0, 0.5, 1, 1.5] and "cut off at 1." in source.fault


def test_damage_anywhere_gives_rising_times_and_no_exception(tmp_path):
    whole = write_clip(tmp_path / "a.mp4", noise(8), movflags="faststart").read_bytes()
    rng, faults = np.random.default_rng(0), 0
    for _ in range(40):
        start = int(rng.integers(1500))
        (tmp_path / "a.mp4").write_bytes(whole[:start] + rng.bytes(4) + whole[start + 4 :])
        taken, source = read(tmp_path / "a.mp4", 10)
        assert (taken or source.fault) and (np.diff([f.time for f in taken]) > 0).all()
        faults += bool(source.fault)
    assert faults > 3


def test_given_frames_are_spaced_or_sampled_and_copied():
    def reusing_one_buffer():
        buffer = block(0)
        for level in range(3):
            buffer[:] = level
            yield buffer

    taken = list(GivenFrames(reusing_one_buffer(), 4))
    assert [(f.time, f.pixels.max()) for f in taken] == [(0, 0), (0.25, 1), (0.5, 2)]
    timed = GivenFrames([(t, block(0)) for t in (0, 0.2, 0.6, 0.7)], 2)
    assert [(f.number, f.time) for f in timed] == [(0, 0), (2, 0.6)]
    with pytest.raises(InputError, match="frame 1 has the time 0, and times must rise"):
        list(GivenFrames([(1, block(0)), (0, block(0))], 2))


def test_one_image_is_not_taken_for_frames():
    for image in block(0), block(0)[..., 0], Image.fromarray(block(0)):
        with pytest.raises(InputError, match="this is one image"):
            GivenFrames(image, 2)
    for stack in np.stack([block(0)] * 2), np.stack([block(0)[..., 0]] * 2):
        assert [frame.pixels.shape for frame in GivenFrames(stack, 2)] == [block(0).shape] * 2


def test_a_camera_is_sampled_by_the_clock_in_rgb(monkeypatch):
    class Camera:
        def __init__(self, index):
            self.left = 12 * (index == 1)

        def read(self):
            self.left -= 1
            now[0] += 0.125
            return self.left >= 0, np.full((4, 4, 3), (1, 2, 3), np.uint8)

        set = release = lambda *_: None

    now = [1.0]
    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    monkeypatch.setattr(frames.time, "monotonic", lambda: now[0])
    taken = list(CameraFrames(1, 2))
    assert [(f.time, f.pixels[0, 0, 0]) for f in taken] == [(0, 3), (0.5, 3), (1, 3)]
    assert list(absent := CameraFrames(0, 2)) == [] and absent.fault == "there is no such camera"


def test_noise_is_no_change_but_a_small_move_and_slow_drift_are():
    changed, rng = ChangeDetector(), np.random.default_rng(0)
    noisy = (block(8, 200) + rng.integers(8, size=(48, 64, 3), dtype=np.uint8) for _ in count())
    assert [changed(next(noisy)) for _ in range(3)] == [True, False, False]
    assert changed(block(9, 200))
    assert [changed(block(9, level)) for level in (210, 220, 230)] == [False, True, False]
