"""Shows a policy at work: in a window, as a GIF, or as text."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from zoo_core import MDP, InputError, Policy, load_policy
from zoo_core.arrays import Array, Rng
from zoo_core.envs import Episode, MDPLike, Streams, seed_beside, seeded, translate
from zoo_core.runs import RunLike, locate, mdp_of, number
from zoo_core.storage import write_atomically
from zoo_lab.arguments import output_path, require_count

MOST_FRAMES = 400
"""A longer film keeps every second frame, then every fourth, and so on."""
MOST_PIXELS = 640
MARK = b"Made by zoo play"


class Rendered(MDP):
    """An MDP whose environments draw themselves."""

    def __init__(self, mdp: MDP, mode: str | None) -> None:
        self.mdp, self.mode = mdp, mode
        self.spaces, self.max_episode_steps = mdp.spaces, mdp.max_episode_steps

    def make_env(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        """With the chosen mode."""
        try:
            return self.mdp.make_env(self.mode)
        except TypeError as error:
            raise InputError(f"{error}. To be drawn, its factory must take render_mode.") from error


class Film:
    """The frames of a GIF, thinned as they come so that memory stays flat."""

    def __init__(self) -> None:
        self.frames: list[Image.Image] = []
        self.stride, self.seen = 1, 0

    def add(self, pixels: Array) -> None:
        """Keep a frame, if it is its turn."""
        if self.seen % self.stride == 0:
            frame = Image.fromarray(np.asarray(pixels, np.uint8)).convert("RGB")
            frame.thumbnail((MOST_PIXELS, MOST_PIXELS))
            self.frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
            if len(self.frames) > MOST_FRAMES:
                self.frames, self.stride = self.frames[::2], 2 * self.stride
        self.seen += 1

    def gif(self, per_second: float) -> bytes:
        """The film at its true speed, as far as browsers allow."""
        first, *rest = self.frames
        buffer, duration = io.BytesIO(), max(round(1000 * self.stride / per_second), 20)
        first.save(
            buffer,
            "GIF",
            save_all=True,
            append_images=rest,
            duration=duration,
            loop=0,
            comment=MARK,
        )
        return buffer.getvalue()


def play(
    run: RunLike | Policy,
    mdp: MDPLike | None = None,
    *,
    out: RunLike | None = None,
    text: bool = False,
    episodes: int = 1,
    steps: int = 1000,
    seed: int = 0,
    stochastic: bool = False,
    mdp_args: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Play episodes into the GIF `out`; or in a window; or, where there can be none, as text.

    Each of the result's `episodes` has its `return`, its `steps` and its lines of `text`.
    """
    require_count(episodes, "--episodes")
    require_count(steps, "--steps", 10**6)
    if seed < 0:
        raise InputError(f"--seed is {seed}: it should be 0 or more.")
    if out is not None and text:
        raise InputError("Give --out or --text, not both.")
    path = None if out is None else output_path(out, ".gif", MARK)
    found = None if isinstance(run, Policy) else locate(run)
    policy = run if isinstance(run, Policy) else load_policy(found or run)
    loaded = mdp_of(found, policy, mdp, mdp_args)
    policy = translate(policy.sampling() if stochastic else policy, loaded.spaces)
    with seeded(seed), contextlib.closing(loaded.make_env()) as env:
        about = env.metadata
    mode = _choose_mode(loaded, about.get("render_modes") or [], path is not None, text)
    encoder, film, rng = loaded.spaces.observations, Film(), np.random.default_rng([seed, 2])
    row, streams = np.zeros((1, encoder.width), encoder.dtype), Streams(seed_beside(rng))
    notes: list[str] = []
    episode = Episode(
        Rendered(loaded, mode), row, 0, streams=streams, notes=notes, replayable=False
    )

    def show(lines: list[str], step: str | None) -> None:
        if mode in ("ansi", None) and step:
            lines.append(step)
        if mode == "ansi":
            lines.append(str(episode.env.render()).strip("\n"))
        elif mode == "rgb_array":
            film.add(np.asarray(episode.env.render()))

    try:
        with streams.scope(), contextlib.closing(episode.env):
            played = [_play_one(policy, episode, rng, steps, show) for _ in range(episodes)]
    except gymnasium.error.DependencyNotInstalled as error:
        raise InputError(f"{loaded.name} cannot be drawn: {error}") from error
    for note in notes:
        logging.getLogger("zoo").warning(note)
    if path:
        write_atomically(path, film.gif(about.get("render_fps") or 10))
    return {"mdp": loaded.name, "episodes": played, "gif": path and str(path)}


def _choose_mode(mdp: MDP, modes: list[str], filming: bool, text: bool) -> str | None:
    if filming and "rgb_array" not in modes:
        raise InputError(
            f"{mdp.name} draws no pictures: it has no render mode rgb_array. Leave --out off to "
            "see its steps as text, or see its policy's map with `zoo report`."
        )
    if filming:
        return "rgb_array"
    screen = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    if "human" in modes and screen and not text:
        return "human"
    return "ansi" if "ansi" in modes else None


def _play_one(
    policy: Policy,
    episode: Episode,
    rng: Rng,
    most: int,
    show: Callable[[list[str], str | None], None],
) -> dict[str, Any]:
    spaces, ended = policy.spaces, False
    lines: list[str] = []
    episode.reset(int(rng.integers(2**31)))
    show(lines, None)
    while not ended and episode.length < most:
        state = _words(spaces.observations.to_columns(episode.observations))
        masks = None if episode.mask is None else episode.mask[None]
        [action] = spaces.actions.decode(policy.act(episode.observations, masks, rng))
        reward, *ends = episode.step(action)
        ended = any(ends)
        step = f"state {state}  action {_words([np.ravel(action)])}  reward {number(reward)}"
        show(lines, f"{episode.length:>4}  {step}")
    return {"return": episode.total, "steps": episode.length, "ended": ended, "text": lines}


def _words(columns: list[Array]) -> str:
    values = [value for column in columns[:9] for value in column.tolist()]
    words = [number(value, 3) if isinstance(value, float) else str(value) for value in values[:8]]
    return " ".join(words + ["..."] * (len(values) > 8))
