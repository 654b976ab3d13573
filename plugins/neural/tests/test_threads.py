"""More threads change no number, and there are never more of them than is allowed."""

import functools
import os
import threading

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from zoo_neural import devices
from zoo_neural.adam import Adam
from zoo_neural.tracing import Traced, lanes, seeded, side_by_side, threads
from zoo_neural.trunks import ChannelsLast


def trained(count, rows, width, patch):
    patch.setattr(devices, "threads", functools.cache(lambda: count))
    rng = np.random.default_rng(0)
    with seeded(rng):
        model = nn.Sequential(
            *(ChannelsLast(2, width, 3), nn.ReLU(), nn.Conv2d(width, 5, 3, 2, 1), nn.Flatten()),
            *(nn.Linear(45, 3 * width), nn.LayerNorm(3 * width), nn.Tanh()),
            *(nn.Linear(3 * width, 3), nn.LogSoftmax(1)),
        )
    adam = Adam(model, max_norm=1.0)

    def fit(pictures, labels):
        adam.minimise(loss := -model(pictures).gather(1, labels).mean(), 0.01)
        return loss

    update = Traced(fit, rng)
    data = rng.normal(size=(3 * rows, 2, 8, 7)), rng.integers(3, size=(3 * rows, 1))
    losses = [update.minibatches(rows, *data), update(*(each[:rows] for each in data))]
    [trace] = update.traces
    shared = [len(threads.parts(step, count)) for step in trace.program.steps]
    devices.release()
    return [*losses, *(each.detach().numpy() for each in model.parameters())], max(shared)


@settings(max_examples=4)
@given(count=st.integers(2, 4), rows=st.integers(20, 130), width=st.integers(7, 45))
def test_any_number_of_threads_gives_the_same_bits(count, rows, width):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "LEAST_SPLIT", 1e-9)
        patch.setattr(threads, "LEAST_CALL", 0)
        patch.setattr(threads.Pace, "shares", lambda _: True)
        (alone, _), (together, parts) = (trained(n, rows, width, patch) for n in (1, count))
    assert parts == count
    assert all(map(np.array_equal, alone, together))


@pytest.mark.parametrize(("shared_seconds", "share"), [(0.6, 15 / 16), (1.3, 1 / 16)])
def test_the_quicker_way_is_taken_and_the_other_is_still_tried(shared_seconds, share):
    pace, choices = threads.Pace(), []
    for _ in range(168):
        choices.append(pace.shares())
        pace.note(choices[-1], shared_seconds if choices[-1] else 1.0)
    assert np.mean(choices[8:]) == share


def test_an_error_stops_a_shared_table_and_its_threads(monkeypatch):
    monkeypatch.setattr(devices, "threads", functools.cache(lambda: 2))
    choose = Traced(lambda x, at: (x @ x).gather(1, at), np.random.default_rng(0))
    square, inside = np.eye(256), np.zeros((256, 1), int)
    assert choose(square, inside).sum() == choose(square, inside).sum() == 1
    assert any(each.name.startswith("zoo") for each in threading.enumerate())
    with pytest.raises(IndexError, match="0 to 255"):
        choose(square, inside + 256)
    devices.release()
    assert not any(each.name.startswith("zoo") for each in threading.enumerate())


def test_a_table_runs_on_when_another_run_has_shut_the_pool(monkeypatch):
    monkeypatch.setattr(devices, "threads", functools.cache(lambda: 2))
    devices.pool().shutdown()
    assert Traced(lambda x: x @ x, np.random.default_rng(0))(np.eye(256)).sum() == 256
    devices.release()


@pytest.mark.parametrize(("callers", "cores"), [(1, 2), (8, 1), (8, 2)])
def test_threads_keep_to_the_cores_and_to_the_callers_limit_which_is_given_back(callers, cores):
    before, allowed = torch.get_num_threads(), os.sched_getaffinity(0)
    try:
        torch.set_num_threads(callers)
        os.sched_setaffinity(0, sorted(allowed)[:cores])
        assert devices.threads() == min(callers, cores, len(allowed))
        assert torch.get_num_threads() == 1
        devices.release()
        assert torch.get_num_threads() == callers
    finally:
        torch.set_num_threads(before)
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("third", [None, "reads both", "is eager"])
def test_epochs_side_by_side_end_as_they_do_in_turn(third, monkeypatch):
    monkeypatch.setattr(lanes, "LEAST_CALL", 0)
    run, widths = lanes.Lane.run, []
    monkeypatch.setattr(
        lanes.Lane, "run", lambda lane, alone: (widths.append(alone), run(lane, alone))
    )

    def weights(allowed):
        monkeypatch.setattr(devices, "threads", functools.cache(lambda: allowed))
        with seeded(rng := np.random.default_rng(0)):
            one, two, last = models = [nn.Linear(3, 3) for _ in range(3)]

        def trainer(model, target, compiled=True):
            adam = Adam(model)
            return Traced(
                lambda x: adam.minimise((model(x) - target(x)).square().mean(), 0.1),
                rng,
                compiled=compiled,
            )

        updates = [trainer(one, torch.sin), trainer(two, torch.cos)]
        if third:
            updates += [trainer(last, lambda x: one(x) + two(x), third != "is eager"), updates[0]]
        with side_by_side():
            for update in updates:
                update.epochs(3, 8, rng.normal(size=(43, 3)))
        devices.release()
        return [each.weight.detach().numpy() for each in models]

    assert all(map(np.array_equal, weights(1), weights(2)))
    assert sum(widths) >= 2
