from pathlib import Path

import pytest

import zoo_core
from tests.support import QUIET, QLearner
from zoo_core.plugin import hookimpl
from zoo_core.registry import registry


def train(listeners):
    return zoo_core.train(QLearner, "FrozenLake-v1", steps=100, listeners=listeners, **QUIET)


def listener(**methods):
    return type("Listener", (), methods)()


def generator(self, training):
    yield


@pytest.mark.parametrize(
    ("listeners", "message"),
    [
        ([7], "never be called"),
        ([lambda training, metrics, more: None], "'more'"),
        ([generator], "wrapper=True"),
        ([listener(on_step=print)], "never be called"),
        ([listener(zoo_run_started=print, zoo_run_progres=print)], "mean 'zoo_run_progress'"),
        ([listener(zoo_run_started=lambda self, run: None)], "'run'"),
        ([type(listener(zoo_run_started=lambda self, training: None))], "'self'"),
        ([listener(zoo_run_started=generator)], "wrapper=True"),
        ([listener(zoo_run_started=hookimpl(lambda self, run: None))], "run"),
        (listener(zoo_run_started=print), "give a list"),
    ],
)
def test_a_listener_that_can_never_be_called_is_refused_before_the_run(listeners, message):
    with pytest.raises(zoo_core.InputError, match=message):
        train(listeners)
    assert not Path("runs").exists()


def test_listeners_take_any_of_the_arguments_and_are_called_in_order():
    calls = []
    train(
        [
            listener(zoo_run_progress=lambda self, metrics: calls.append(metrics["steps"])),
            listener(zoo_run_progress=lambda self, **given: calls.append(sorted(given))),
            listener(zoo_run_progress=lambda self, training=None: calls.append(bool(training))),
        ]
    )
    assert calls == [100, ["metrics", "training"], True]


def test_a_function_is_called_after_each_iteration():
    calls, rows = [], []

    def named(metrics, training, extra=3):
        calls.append((metrics["steps"], training.source.iterations, extra))

    train(
        [
            named,
            lambda metrics: rows.append(metrics["steps"]),
            lambda t, m: rows.append(t.source.steps + m["iteration"]),
            lambda run: rows.append(run.saved_policy().kind),
            lambda row, training: rows.append(row["iteration"]),
            lambda: rows.append("bare"),
        ]
    )
    assert (calls, rows) == ([(100, 1, 3)], [100, 101, "greedy", 1, "bare"])


@pytest.fixture
def install():
    plugins = []
    yield lambda plugin: plugins.append(registry().manager.register(plugin))
    for name in plugins:
        registry().manager.unregister(name=name)


@pytest.mark.parametrize("style", ["wrapper", "hookwrapper"])
@pytest.mark.parametrize("fails", [None, "before", "after"])
def test_a_plugins_wrapper_surrounds_the_listeners_and_cannot_fail_them(
    install, caplog, style, fails
):
    calls = []

    def note(moment):
        calls.append(moment)
        assert moment != fails

    @hookimpl(**{style: True})
    def zoo_run_progress(self, training):
        note("before")
        results = yield
        note("after")
        return results

    install(listener(zoo_run_progress=zoo_run_progress))
    run = train([listener(zoo_run_progress=lambda self: calls.append("inside"))])
    assert run.status == "finished"
    assert calls == ["before", "inside", "after"][: 2 if fails == "before" else 3]
    assert ("failed in zoo_run_progress" in caplog.text) == bool(fails)
    with pytest.raises(ZeroDivisionError):
        train([listener(zoo_run_progress=lambda self: 1 / 0)])


@pytest.mark.parametrize("fault", [None, "remark", "finding"])
def test_a_run_has_not_converged_if_a_note_says_otherwise(fault):
    class Settling(QLearner):
        def step(self):
            self.source.notes.append("A harmless note.")
            self.converged, self.remark = True, "It cycles." if fault == "remark" else None
            return super().step()

    def finished(self, training):
        training.note("It swings.", unsettled=fault == "finding")

    listeners = [listener(zoo_run_finished=finished)]
    run = zoo_core.train(Settling, "FrozenLake-v1", steps=500, listeners=listeners, **QUIET)
    assert (run.iterations, run.converged) == (1, fault is None)
    assert ("converged" in str(run).splitlines()[0]) == (fault is None)
    assert zoo_core.evaluate(run, episodes=1)["converged"] == (fault is None)
