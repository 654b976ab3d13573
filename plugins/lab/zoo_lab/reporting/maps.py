"""The policy, its values and its coverage, over states that fit on a line or a plane."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from zoo_core import MDP, Policy, Run, TabularMDP, exact
from zoo_core.arrays import Array
from zoo_core.envs import seeded
from zoo_core.experience import episodes_in, reached_range
from zoo_core.model import Model
from zoo_core.runs import POLICY, mdp_of
from zoo_core.spaces import Encoder, row_names
from zoo_lab.diagnosis.visits import Visits, can_be_mapped, load_visits
from zoo_lab.reporting.charts import panels

RESOLUTION = {1: 200, 2: 48}
BLOCK = 4
MOST_NAMED_ACTIONS = 10
ARROWS: Any = {"angles": "xy", "scale_units": "xy", "scale": 1.7, "pivot": "middle", "width": 0.008}


@dataclass(frozen=True)
class Plane:
    """Cells that cover the states: the centres along each axis, and a row for each cell."""

    centres: list[Array]
    names: list[str]
    rows: Array
    width: int | None = None
    """Of a grid whose states are numbered row by row."""

    def arranged(self, values: Array) -> Array:
        """A value for each row, in the shape of the cells."""
        return values.reshape([len(each) for each in self.centres])

    def shares(self, visits: Visits, least: int = 1) -> Array:
        """The share of the visits in each cell. Of a log, only where `least` episodes have been."""
        points = visits.rows.astype(float)
        if self.width:
            points = np.column_stack(np.divmod(points[:, 0], self.width))
        edges = [np.r_[-np.inf, (each[1:] + each[:-1]) / 2, np.inf] for each in self.centres]
        totals = np.histogramdd(points, edges, weights=visits.weights)[0].ravel()
        if visits.episodes is not None:
            totals = self._common(points, edges, visits.episodes, least)
        return np.where(totals > 1e-9 * totals.sum(), totals / (totals.sum() or 1), np.nan)

    def _common(self, points: Array, edges: list[Array], episodes: Array, least: int) -> Array:
        """Visits spread over blocks of cells, since few episodes meet in a single fine cell."""
        sides = [BLOCK if len(each) == RESOLUTION[len(edges)] else 1 for each in self.centres]
        shape = [len(each) for each in self.centres]
        cells = [each.searchsorted(x, "right") - 1 for each, x in zip(edges, points.T, strict=True)]
        own, every = (
            np.ravel_multi_index([at // side for at, side in zip(each, sides, strict=True)], shape)
            for each in (cells, np.indices(shape).reshape(len(shape), -1))
        )
        common = episodes_in(own, episodes, len(every)) >= least
        return np.asarray((np.bincount(own, minlength=len(every)) * common)[every], float)


def maps(run: Run) -> Figure | None:
    """The maps of a run's saved policy, if its states can be laid out."""
    if not (run.path / POLICY).exists() or not can_be_mapped((policy := run.policy).spaces):
        return None
    if policy.memory_size:  # Its action is no function of the state.
        return None
    mdp, visits = mdp_of(run, policy) if run.config["mdp"] else None, load_visits(run)
    least = run.config.get("min_episodes", 1)
    plane = _plane(policy, mdp, visits, least)
    if plane is None:
        return None
    rows, masks, hidden = plane.rows, policy.allowed(plane.rows), np.zeros(len(plane.rows), bool)
    layers: dict[str, Array] = {}
    if policy.critic:
        layers["Value that the critic believes"] = policy.critic.v(rows, masks)
    if isinstance(mdp, TabularMDP):
        states = policy.spaces.observations.indices(rows)
        values = exact.state_values(mdp.model, mdp.table(policy), run.config["gamma"])
        layers["Value that the policy earns"], hidden = values[states], mdp.model.terminal[states]
    titles = {"data": "Where the training data lies", "policy": "Where the policy goes"}
    shares = {titles[name]: plane.shares(each, least) for name, each in visits.items()}
    count = 1 + len(layers) + len(shares)
    figure, (first, *places) = panels(count, 2 if count == 4 else 3, 2.8)
    actions = _draw_policy(first, plane, policy, masks, hidden)
    if plane.width and isinstance(mdp, TabularMDP):
        row, column = np.divmod(np.flatnonzero(~hidden), plane.width)
        down, right = directions(mdp.model, plane.width)[actions[~hidden]].T
        first.quiver(column, row, right, down, color="white", **ARROWS)
    every = np.concatenate([np.zeros(0), *(each[~hidden] for each in layers.values())])
    every = every[np.isfinite(every)]
    limits = {"vmin": every.min(), "vmax": every.max()} if len(every) else {}
    for axes, (title, values) in zip(places, (layers | shares).items(), strict=True):
        style = {"cmap": "Blues", "norm": PowerNorm(0.4, vmin=0)} if title in shares else limits
        _draw(axes, plane, title, np.where(hidden, np.nan, values), style, bars=title in shares)
    return figure


def _plane(
    policy: Policy, mdp: MDP | None, visits: Mapping[str, Visits], least: int
) -> Plane | None:
    encoder = policy.spaces.observations
    if mdp and encoder.width == 1 and (shape := _grid_shape(mdp, encoder)):
        return Plane([np.arange(n) for n in shape], ["row", "column"], encoder.rows(), shape[1])
    extents = (_extent(each, least) for each in visits.values())
    visited = np.vstack([np.zeros((0, encoder.width)), *extents])
    whole = np.concatenate([[leaf.integral] * leaf.width for leaf in encoder.leaves])
    whole[list(encoder.flags.values())] = True
    centres, resolution = [], RESOLUTION[encoder.width]
    for column, (low, high) in enumerate(zip(encoder.low, encoder.high, strict=True)):
        if not high - low < 1e30:
            if not len(visited):
                return None
            low, high = visited[:, column].min(), visited[:, column].max()
        if encoder.categorical[column] or (whole[column] and high - low < resolution):
            centres.append(np.arange(low, high + 1))
        else:
            centres.append(np.unique(np.linspace(low, high, resolution)))
    rows = np.stack(np.meshgrid(*centres, indexing="ij"), axis=-1).reshape(-1, encoder.width)
    for column in encoder.flags:  # A missing number is one state, whatever its place on the axis.
        rows[encoder.missing(rows, column), column] = encoder.leaves[0].stand_ins
    return Plane(centres, row_names(encoder), rows.astype(encoder.dtype))


def _extent(visits: Visits, least: int) -> Array:
    """Rows that span the visits; of a log, as far as `least` episodes go."""
    if visits.episodes is None:
        return visits.rows
    starts = np.flatnonzero(np.diff(visits.episodes, prepend=-1))
    return np.array(reached_range(visits.rows, starts, least))


def _grid_shape(mdp: MDP, encoder: Encoder) -> tuple[int, ...] | None:
    """From `shape`, as CliffWalking has it, or from FrozenLake's `nrow` and `ncol`."""
    with seeded(0), contextlib.closing(mdp.make_env()) as env:
        for owner in (mdp, env.unwrapped):
            sides = (getattr(owner, "nrow", 0), getattr(owner, "ncol", 0))
            shape = getattr(owner, "shape", sides)
            if np.shape(shape) == (2,) and np.prod(shape) == encoder.n_states:
                return tuple(map(int, shape))
    return None


def directions(model: Model, width: int) -> Array:
    """The step in rows and columns that each action mostly makes on a grid."""
    states, actions = np.divmod(model.pair, model.n_actions)
    steps = np.subtract(np.divmod(model.next_state, width), np.divmod(states, width)).T
    totals = np.zeros((model.n_actions, 2))
    near = abs(steps).max(axis=1) <= 1
    np.add.at(totals, actions[near], (steps * model.probability[:, None])[near])
    whole: Array = np.rint(totals / abs(totals).max(axis=1, keepdims=True).clip(min=1e-9))
    return whole


def _draw_policy(
    axes: Axes, plane: Plane, policy: Policy, masks: Array | None, hidden: Array
) -> Array:
    """Draw the action of each cell, and give it."""
    decoder = policy.spaces.actions
    if decoder.continuous:
        actions = policy.act(plane.rows, masks, np.random.default_rng(0))
        first = decoder.to_columns(actions)[0]
        title = "Action" if decoder.width == 1 else "First number of the action"
        _draw(axes, plane, title, first, {"cmap": "coolwarm"})
        return first
    count = decoder.sizes[0]
    likeliest = policy.probabilities(plane.rows, masks)[:, :count].argmax(axis=1)
    style: dict[str, Any] = {"vmin": -0.5, "vmax": count - 0.5}
    if count <= MOST_NAMED_ACTIONS:
        style["cmap"] = ListedColormap(colormaps["tab10"](np.arange(count)))
    title = "Likeliest action" if decoder.width == 1 else "Likeliest first choice"
    scale = _draw(axes, plane, title, np.where(hidden, np.nan, likeliest), style)
    named = np.arange(0, count, -(-count // MOST_NAMED_ACTIONS))
    choices = np.zeros((len(named), decoder.width), int)
    choices[:, decoder.choice_columns[0]] = named
    labels = decoder.to_columns(choices)[decoder.choice_columns[0]]
    scale.set_ticks(named, [str(label)[:20] for label in labels])
    return np.asarray(likeliest)


def _draw(
    axes: Axes,
    plane: Plane,
    title: str,
    values: Array,
    style: Mapping[str, Any],
    bars: bool = False,
) -> Any:
    """Draw a value for each cell, and give the axis that measures them."""
    axes.set_title(title)
    if len(plane.centres) == 1:
        [x] = plane.centres
        if bars:
            axes.fill_between(x, np.nan_to_num(values), step="mid")
        else:
            axes.plot(x, values, drawstyle="steps-mid")
        if room := 0.05 * (style.get("vmax", 0) - style.get("vmin", 0)):
            axes.set_ylim(style["vmin"] - room, style["vmax"] + room)
        axes.set_xlabel(plane.names[0])
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=bool(np.all(x % 1 == 0))))
        return axes.yaxis
    order = slice(None, None, -1 if plane.width else 1)
    cells = plane.arranged(np.ma.masked_invalid(values))
    x, y = plane.centres[order]
    mesh = axes.pcolormesh(x, y, cells if plane.width else cells.T, shading="nearest", **style)
    axes.set(xlabel=plane.names[order][0], ylabel=plane.names[order][1], facecolor="#eeeeee")
    axes.grid(False)
    for axis, centres in ((axes.xaxis, x), (axes.yaxis, y)):
        axis.set_major_locator(MaxNLocator(5, integer=bool(np.all(centres % 1 == 0))))
    if plane.width:
        axes.invert_yaxis()
    return axes.figure.colorbar(mesh, ax=axes).ax.yaxis
