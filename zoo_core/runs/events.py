"""Tells plugins, and the listeners given to `train`, what a run is doing."""

import contextlib
import functools
import inspect
import logging
from collections.abc import Callable, Generator, Iterable
from types import SimpleNamespace
from typing import Any

import pluggy

from zoo_core.errors import InputError, did_you_mean
from zoo_core.hooks import Hooks
from zoo_core.plugin import hookimpl
from zoo_core.registry import registry
from zoo_core.runs.progress import Progress

EVENTS = {
    "zoo_run_started": ("training",),
    "zoo_run_progress": ("training", "metrics"),
    "zoo_run_finished": ("training",),
}
OTHER_EVENTS = (
    "zoo_tracking_expected",
    "zoo_group_started",
    "zoo_group_progress",
    "zoo_group_finished",
    "zoo_runs_changed",
)


def run_hooks(listeners: Iterable[object] = (), progress: bool = False) -> pluggy.HookRelay:
    """The hooks of one run. A plugin that raises is reported; a listener that raises fails it."""
    if not isinstance(listeners, Iterable):
        raise InputError(f"listeners is {listeners!r}: give a list, as in listeners=[mine].")
    manager = pluggy.PluginManager("zoo")
    manager.add_hookspecs(Hooks)
    # pluggy calls the last one first: so plugins, and then the listeners in their order.
    for position, listener in enumerate(reversed([*listeners, *[Progress()] * progress])):
        try:
            manager.register(_as_plugin(listener), f"listener {position}")
        except pluggy.PluginValidationError as error:
            raise InputError(f"The listener {listener!r} cannot be called. {error}") from error
    plugins = dict(registry().manager.list_name_plugin())
    for name, module in plugins.items():
        manager.register(module, name)
    for event in (*EVENTS, *OTHER_EVENTS):
        for each in getattr(manager.hook, event).get_hookimpls():
            if each.plugin_name in plugins:
                contain = _contained_wrapper if each.wrapper or each.hookwrapper else _contained
                report = functools.partial(_report, each.plugin_name, event, set())
                each.function = functools.partial(contain, each.function, report)
    return manager.hook


def _as_plugin(listener: object) -> object:
    """A listener needs no `@hookimpl`, and may take any of an event's arguments, by name."""
    names = [name for name in dir(listener) if name.startswith("zoo_")]
    if not names and callable(listener) and not isinstance(listener, type):
        return SimpleNamespace(zoo_run_progress=_marked("zoo_run_progress", _by_name(listener)))
    wrong = [name for name in names if name not in EVENTS and callable(getattr(listener, name))]
    if wrong or not names:
        hint = did_you_mean(wrong[0], EVENTS) if wrong else ""
        raise InputError(
            f"The listener {listener!r} would never be called{f' at {wrong[0]}' if wrong else ''}. "
            "A listener is a function of training and metrics, or an object with any of the "
            f"methods {', '.join(EVENTS)}.{hint}"
        )
    methods = {name: getattr(listener, name) for name in names if name in EVENTS}
    return SimpleNamespace(**{name: _marked(name, method) for name, method in methods.items()})


def _by_name(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that has its own names for `training` and `metrics` gets them in this order."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        raise InputError(
            f"The listener {function!r} would never be called, as its arguments are unknown. "
            "Wrap it, as in `lambda metrics: print(metrics)`."
        ) from None
    parameters, known = signature.parameters.values(), EVENTS["zoo_run_progress"]
    needed = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    own_names = any(p.name not in known or p.kind is p.POSITIONAL_ONLY for p in needed)
    any_number = any(p.kind is p.VAR_POSITIONAL for p in parameters) and not needed
    if not (any_number or own_names) or len(needed) > len(known) or _is_lazy(function):
        return function
    others = iter([name for name in known if name not in signature.parameters])
    order = [p.name if p.name in known else next(others, "metrics") for p in needed] or known
    return lambda **given: function(*(given[name] for name in order))


def _is_lazy(function: Callable[..., Any]) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function)


def _marked(event: str, method: Callable[..., Any]) -> Callable[..., Any]:
    if hasattr(method, "zoo_impl"):
        return method
    try:
        if _is_lazy(method):
            raise TypeError(
                "calling it would not run it. For a wrapper, use @hookimpl(wrapper=True)"
            )
        signature = inspect.signature(method)
        takes_all = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        wanted = [name for name in EVENTS[event] if takes_all or name in signature.parameters]
        signature.bind(**dict.fromkeys(wanted))
    except TypeError as error:
        raise InputError(
            f"The listener's {event} cannot be called with {' and '.join(EVENTS[event])}: {error}."
        ) from error

    def call(**arguments: object) -> None:
        method(**{name: arguments[name] for name in wanted})

    if "metrics" in EVENTS[event]:
        return hookimpl(lambda training, metrics: call(training=training, metrics=metrics))
    return hookimpl(lambda training: call(training=training))


def _contained(function: Callable[..., Any], report: Callable[..., None], *arguments: Any) -> None:
    try:
        function(*arguments)
    except Exception as error:
        report(error)


def _contained_wrapper(
    function: Callable[..., Any], report: Callable[..., None], *arguments: Any
) -> Generator[None, Any, Any]:
    """The others are called even if it fails first, and their errors pass through it."""
    wrapper = function(*arguments)
    _contained(next, report, wrapper)
    try:
        results = yield
    except BaseException as error:
        try:
            wrapper.throw(error)
        finally:
            raise error
    _contained(_finish, report, wrapper, results)
    return results


def _finish(wrapper: Generator[None, Any, Any], results: Any) -> None:
    with contextlib.suppress(StopIteration):
        wrapper.send(results)


def _report(plugin: str, event: str, reported: set[str], error: Exception) -> None:
    if (cause := type(error).__name__) not in reported:
        reported.add(cause)
        logging.getLogger("zoo").warning(f"The plugin {plugin} failed in {event}: {error!r}")
