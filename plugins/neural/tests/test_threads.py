"""More threads change no number, and there are never more of them than is allowed."""

import copy
import functools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from zoo_neural import devices
from zoo_neural.adam import Adam
from zoo_neural.loop import compiling
from zoo_neural.tracing import Traced, lanes, program, scheduling, seeded, side_by_side, threads
from zoo_neural.trunks import ChannelsLast
from zoo_neural.weights import track


def on_threads(patch, count, schedules=scheduling.schedules):
    """Every call takes the last schedule, however little it gains."""
    patch.setattr(devices, "threads", functools.cache(lambda: count))
    for name, value in [("LEAST_SPLIT", 1e-9), ("LEAST_GAIN", 0), ("EXCHANGE_SECONDS", 0)]:
        patch.setattr(scheduling, name, value)
    for name, value in [("LEAST_CALL", 0), ("PLANNING_SECONDS", 0), ("schedules", schedules)]:
        patch.setattr(program, name, value)
    patch.setattr(threads.Pace, "choose", lambda _, ways: ways - 1)


def trained(rows, width):
    with seeded(rng := np.random.default_rng(0)):
        model = nn.Sequential(
            *(ChannelsLast(2, width, 3), nn.ReLU(), nn.Conv2d(width, 5, 3, 2, 1), nn.Flatten()),
            *(nn.Linear(45, 3 * width), nn.BatchNorm1d(3 * width), nn.Tanh()),
            *(nn.Linear(3 * width, 64), nn.ReLU(), nn.Linear(64, 3), nn.LogSoftmax(1)),
        )
    adam, target = Adam(model, max_norm=1.0), copy.deepcopy(model).eval()

    def fit(pictures, labels):
        loss = (model(pictures) - target(pictures)).square().mean()
        adam.minimise(loss := loss - model(-pictures).gather(1, labels).mean(), 0.01)
        track(target, model, 0.5)
        return loss

    update = Traced(fit, rng)
    data = rng.normal(size=(3 * rows, 2, 8, 7)), rng.integers(3, size=(3 * rows, 1))
    losses = [update.minibatches(rows, *data), update(*(each[:rows] for each in data))]
    assert update.traces[0].program
    devices.release()
    return [*losses, *(t.numpy() for m in (model, target) for t in m.state_dict().values())]


@settings(max_examples=2)
@given(count=st.integers(2, 4), rows=st.integers(20, 130), width=st.integers(7, 45))
def test_any_number_of_threads_and_any_allowed_order_give_the_same_bits(count, rows, width):
    used = []

    def noted(steps, many):
        used.append(len((found := scheduling.schedules(steps, many))[-1].orders))
        return found

    def latest_first(steps, many):
        """A step that lacked a dependency would run far too early."""
        schedule = scheduling.schedules(steps, many)[-1]
        order = {}

        def add(at):
            if at not in order:
                for earlier in sorted(schedule.needs[at], reverse=True):
                    add(earlier)
                order[at] = None

        for at in reversed(range(len(schedule.steps))):
            add(at)
        return [schedule._replace(orders=[list(order)])]

    alone = trained(rows, width)
    for schedules in (noted, latest_first):
        with pytest.MonkeyPatch.context() as patch:
            on_threads(patch, count, schedules)
            assert all(map(np.array_equal, alone, trained(rows, width)))
    assert used == [count]


def test_two_chains_get_a_thread_each():
    weights = torch.zeros(2, 3, 256, 256)
    chains = Traced(
        lambda x: [x @ a @ b @ c for a, b, c in weights.unbind()], np.random.default_rng(0)
    )
    chains(np.eye(256))
    schedule = scheduling.schedules(chains.traces[0].program.steps, 2)[0]
    products = [
        [at for at in order if schedule.steps[at].operation == "product"]
        for order in schedule.orders
    ]
    assert sorted(products) == [[0, 1, 2], [3, 4, 5]]


def paced(pace, seconds, calls, cold=0):
    choices = [0]
    for _ in range(calls):
        choices.append(way := pace.choose(len(seconds)))
        pace.note(way, 5 * (seconds[way] + cold * (way != choices[-2])), 5)
    return choices[1:]


@pytest.mark.parametrize(("seconds", "best"), [((1, 0.6, 0.8), 1), ((1, 1.3, 0.95), 0)])
def test_the_quickest_way_is_taken_and_the_others_are_still_tried(seconds, best):
    choices = paced(threads.Pace(), seconds, 1000)[6:]
    assert set(choices) == {0, 1, 2}
    assert np.take(seconds, choices).mean() < 1.03 * seconds[best]
    assert np.bincount(choices).argmax() == best


def test_threads_are_taken_up_once_a_core_is_free_though_a_first_call_is_slow():
    pace = threads.Pace()
    assert np.bincount(paced(pace, (1, 1.05, 3), 100, cold=0.5)).argmax() == 0
    assert np.bincount(paced(pace, (1, 0.8, 0.6), 100, cold=0.5)).argmax() == 2


@pytest.mark.parametrize("wrong", [0, 1])
def test_an_error_on_either_thread_stops_both_and_changes_nothing_after_it(wrong, monkeypatch):
    on_threads(monkeypatch, 2)
    total = torch.zeros(())

    def choose(x, *indices):
        total.add_(sum((x @ x @ x).gather(1, at + 0).sum() for at in indices))

    traced, inside = Traced(choose, np.random.default_rng(0)), np.zeros((2, 256, 1), int)
    for _ in range(2):
        traced(np.eye(256), *inside)
    assert any(each.name.startswith("zoo") for each in threading.enumerate())
    with pytest.raises(IndexError, match="0 to 255"):
        traced(np.eye(256), *(inside + 256 * np.eye(2, dtype=int)[wrong, :, None, None]))
    traced(np.eye(256), *inside)
    assert total == 6
    devices.release()
    assert not any(each.name.startswith("zoo") for each in threading.enumerate())


@pytest.mark.parametrize("trouble", ["shut", "too small", "no thread starts"])
def test_a_table_runs_once_and_alone_if_the_pool_cannot_help(trouble, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    on_threads(monkeypatch, 3)
    with monkeypatch.context() as patch:
        if trouble == "no thread starts":
            patch.setattr(threading.Thread, "start", refuse)
        pool = devices.Pool(1 if trouble == "too small" else 2)
    if trouble == "shut":
        pool.shutdown()
    monkeypatch.setattr(devices, "pool", functools.cache(lambda: pool))
    total = torch.zeros(())
    Traced(lambda x: total.add_((x @ x).sum()), np.random.default_rng(0))(np.eye(256))
    devices.release()
    assert total == 256


def test_threads_that_ask_for_the_loop_at_once_get_the_same(monkeypatch):
    monkeypatch.setattr(compiling, "_load", functools.cache(lambda: time.sleep(0.05) or object()))
    with ThreadPoolExecutor(2) as pool:
        one, two = pool.map(lambda _: compiling.compiled_loop.__wrapped__(), range(2))
    assert one is two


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
