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

from zoo_core import MDP, InputError, Policy, Transitions, envs, load_mdp, load_policy
from zoo_core.arrays import Array
from zoo_core.envs import MDPLike, seeded, translate
from zoo_core.errors import EnvironmentFault
from zoo_core.runs import RunLike, locate, mdp_of, number
from zoo_core.storage import write_atomically
from zoo_lab.arguments import output_path, require_count

MOST_FRAMES = 400
"""A longer animation keeps every second frame, then every fourth, and so on."""
MOST_PIXELS = 640
MARK = b"Made by zoo play"


class Rendered(MDP):
    """An MDP whose environments draw themselves, and a spectator that keeps what they draw."""

    def __init__(self, mdp: MDP, mode: str | None) -> None:
        self.mdp, self.mode = mdp, mode
        self.spaces, self.max_episode_steps = mdp.spaces, mdp.max_episode_steps
        self.animation = Animation()
        self.lines: list[str] = []
        self.steps = 0

    def make_env(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        """With the chosen mode."""
        try:
            self.env = self.mdp.make_env(self.mode)
        except TypeError as error:
            raise InputError(f"{error}. To be drawn, its factory must take render_mode.") from error
        return AfterReset(self.env, self._render)

    def __call__(self, slots: Array, steps: Transitions) -> None:
        """Show one step."""
        self.steps += 1
        if self.mode in ("ansi", None):
            state = _words(self.spaces.observations.to_columns(steps.observations))
            action = _words(self.spaces.actions.to_columns(steps.actions))
            step = f"state {state}  action {action}  reward {number(steps.rewards.item())}"
            self.lines.append(f"{self.steps:>4}  {step}")
        self._render()

    def _render(self) -> None:
        if self.mode == "ansi":
            self.lines.append(str(self.env.render()).strip("\n"))
        elif self.mode == "rgb_array":
            self.animation.add(np.asarray(self.env.render()))


class AfterReset(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Shows the first state, which no spectator of steps gets to see."""

    def __init__(self, env: gymnasium.Env[Any, Any], show: Callable[[], None]) -> None:
        super().__init__(env)
        self.show = show

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reset, and show."""
        outcome = self.env.reset(seed=seed)
        self.show()
        return outcome


class Animation:
    """The frames of a GIF, thinned as they come so that memory stays flat."""

    def __init__(self) -> None:
        self.frames: list[Image.Image] = []
        self.stride, self.count = 1, 0

    def add(self, pixels: Array) -> None:
        """Keep a frame, if it is its turn."""
        if self.count % self.stride == 0:
            frame = Image.fromarray(np.asarray(pixels, np.uint8)).convert("RGB")
            frame.thumbnail((MOST_PIXELS, MOST_PIXELS))
            self.frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
            if len(self.frames) > MOST_FRAMES:
                self.frames, self.stride = self.frames[::2], 2 * self.stride
        self.count += 1

    def gif(self, per_second: float) -> bytes:
        """The animation at its true speed, as far as browsers allow."""
        first, *rest = self.frames
        buffer, duration = io.BytesIO(), max(round(1000 * self.stride / per_second), 20)
        options: dict[str, Any] = {"duration": duration, "loop": 0, "comment": MARK}
        first.save(buffer, "GIF", save_all=True, append_images=rest, **options)
        return buffer.getvalue()


def play(
    run: RunLike | Policy | Callable[..., Any],
    mdp: MDPLike | None = None,
    *,
    out: RunLike | None = None,
    text: bool = False,
    episodes: int = 1,
    steps: int = 1000,
    seed: int = 0,
    stochastic: bool = False,
    mdp_args: Mapping[str, Any] | None = None,
    wrap: envs.Wrappers = None,
) -> dict[str, Any]:
    """Play episodes into the GIF `out`; or in a window; or, where there can be none, as text.

    `run` may be a function, as for `evaluate`.
    Each of the result's `episodes` has its `return`, its `steps` and its lines of `text`.
    """
    require_count(episodes, "--episodes")
    require_count(steps, "--steps", 10**6)
    if seed < 0:
        raise InputError(f"--seed is {seed}: it should be 0 or more.")
    if out is not None and text:
        raise InputError("Give --out or --text, not both.")
    path = None if out is None else output_path(out, ".gif", MARK)
    policy, loaded = _policy_and_mdp(run, mdp, mdp_args, wrap)
    policy = translate(policy.sampling() if stochastic else policy, loaded.spaces)
    with seeded(seed), contextlib.closing(loaded.make_env()) as env:
        about = env.metadata
    mode = _choose_mode(loaded, about.get("render_modes") or [], path is not None, text)
    rendered, rng, played = Rendered(loaded, mode), np.random.default_rng([seed, 2]), []
    for _ in range(episodes):
        rendered.lines, rendered.steps = [], 0
        try:
            rollout = envs.play(policy, rendered, rng, 1, [rendered], steps)
        except EnvironmentFault as fault:
            if isinstance(fault.__cause__, gymnasium.error.DependencyNotInstalled):
                raise InputError(f"{loaded.name} cannot be drawn: {fault.__cause__}") from fault
            raise
        totals = {"return": rollout.returns.item(), "steps": rollout.lengths.item()}
        played.append(totals | {"ended": not rollout.cut, "text": rendered.lines})
    for note in rollout.notes:
        logging.getLogger("zoo").warning(note)
    if path:
        write_atomically(path, rendered.animation.gif(about.get("render_fps") or 10))
    return {"mdp": loaded.name, "episodes": played, "gif": path and str(path)}


def _policy_and_mdp(run: Any, mdp: MDPLike | None, mdp_args: Any, wrap: Any) -> tuple[Policy, MDP]:
    if envs.is_function(run):
        if mdp is None:
            raise InputError("A function does not say which MDP it is for. Name one.")
        loaded = load_mdp(mdp, mdp_args, wrap)
        return envs.FunctionPolicy(loaded.spaces, run), loaded
    found = None if isinstance(run, Policy) else locate(run)
    policy = run if isinstance(run, Policy) else load_policy(found or run)
    return policy, mdp_of(found, policy, mdp, mdp_args, wrap)


def _choose_mode(mdp: MDP, modes: list[str], as_gif: bool, text: bool) -> str | None:
    if as_gif and "rgb_array" not in modes:
        raise InputError(
            f"{mdp.name} draws no pictures: it has no render mode rgb_array. Leave --out off to "
            "see its steps as text, or see its policy's map with `zoo report`."
        )
    if as_gif:
        return "rgb_array"
    screen = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    if "human" in modes and screen and not text:
        return "human"
    return "ansi" if "ansi" in modes else None


def _words(columns: list[Array]) -> str:
    values = [value for column in columns[:9] for value in column.tolist()]
    words = [number(value, 3) if isinstance(value, float) else str(value) for value in values[:8]]
    return " ".join(words + ["..."] * (len(values) > 8))
