import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zoo_core
from zoo_lab import play
from zoo_lab.playing import MOST_FRAMES, Animation


@pytest.fixture
def walker(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    return zoo_core.train("policy-iteration", "CliffWalking-v1", track=False, eval_episodes=1)


def test_a_gif_has_a_frame_for_each_state(zoo, walker):
    found = zoo.json("play", walker, "--out walk.gif")
    assert found["episodes"] == [{"return": -13, "steps": 13, "ended": True, "text": []}]
    with Image.open("walk.gif") as gif:
        assert (gif.n_frames, gif.info["duration"]) == (14, 250)
    assert "cut short" in zoo("play", walker, "--out walk.gif --steps 2").out
    with Image.open("walk.gif") as gif:
        assert gif.n_frames == 3


def test_text_shows_each_step(zoo, walker):
    out = zoo("play", walker, "--text --episodes 2").out
    assert out.count("   1  state 36  action 0  reward -1\n") == 2
    assert out.count("Return -13 in 13 steps.") == 2
    assert "x  C  C" in out


def test_a_window_is_opened_where_there_is_a_screen(walker, monkeypatch):
    import pygame

    shown = []
    monkeypatch.setenv("DISPLAY", "none")
    monkeypatch.setattr(pygame.display, "update", lambda: shown.append(1))
    assert play(walker, steps=2)["episodes"][0]["text"] == []
    assert len(shown) == 3


def test_a_long_animation_is_thinned_and_keeps_its_length():
    animation = Animation()
    for number in range(1000):
        animation.add(np.full((4, 4, 3), number % 256))
    assert MOST_FRAMES / 2 <= len(animation.frames) <= MOST_FRAMES
    with Image.open(io.BytesIO(animation.gif(50))) as gif:
        assert gif.n_frames * gif.info["duration"] == 20_000


def test_bad_input_is_refused(zoo, walker):
    Path("mine.gif").write_text("mine")
    assert "zoo did not make it" in zoo.refusal("play", walker, "--out mine.gif")
    assert "--episodes is 0" in zoo.refusal("play", walker, "--episodes 0")
    chain = zoo_core.train("policy-iteration", "chain-walk", track=False, eval_episodes=1)
    assert "draws no pictures" in zoo.refusal("play", chain, "--out chain.gif")
    assert "reward" in zoo("play", chain, "--steps 2").out
