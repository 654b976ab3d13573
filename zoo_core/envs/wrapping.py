"""`--wrap`: Gymnasium wrappers by name, such as `FrameStackObservation(4)`."""

import ast
import inspect
import math
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium

from zoo_core.errors import InputError, did_you_mean
from zoo_core.storage.code import IN_MEMORY, load_code, name_of, refuse_in_memory

Wrapper: TypeAlias = str | Callable[..., Any]
Wrappers: TypeAlias = Wrapper | Sequence[Wrapper] | None
CALL = re.compile(r"(?s)((?:.+?:)??\w+)\s*(\(.*\))?")
HARMLESS = re.compile(r"\w+(Observation|Action|Reward)|AtariPreprocessing|TimeLimit")
"""Those of Gymnasium's wrappers that write no file and open no window."""
WORDS = {"true": True, "false": False, "none": None, "inf": math.inf}


def wrap(env: Any, wrappers: Sequence[Wrapper]) -> Any:
    """The environment inside each wrapper in turn. A `VectorEnv` gets Gymnasium's vector ones."""
    for wrapper in wrappers:
        name, arguments, keywords = (wrapper, [], {}) if callable(wrapper) else _parse(wrapper)
        function = _find(name, isinstance(env, gymnasium.vector.VectorEnv))
        try:
            env = function(env, *arguments, **keywords)
        except Exception as error:
            usage = _usage(function) if isinstance(error, TypeError) else ""
            cause = f"{type(error).__name__}: {error}".rstrip(".")
            raise InputError(f"Could not wrap in {_label(wrapper)}: {cause}.{usage}") from error
        if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
            raise InputError(f"{_label(wrapper)} gave a {type(env).__name__}, not an environment.")
    return env


def listed(wrappers: Wrappers) -> list[Wrapper]:
    """One wrapper or several, as a list. `none` is no wrapper."""
    several: Any = wrappers if isinstance(wrappers, list | tuple) else [wrappers]
    given = [each.strip() if isinstance(each, str) else each for each in several]
    for each in given:
        if not (each is None or isinstance(each, str) or callable(each)):
            raise InputError(f"wrap has {each!r}: give a name, such as FrameStackObservation(4).")
    return [each for each in given if each not in (None, "none", "None")]


def recorded(wrappers: Iterable[Wrapper]) -> list[str]:
    """Names that hold in any working folder."""
    parts = ((each, "") if callable(each) else _split(each) for each in wrappers)
    return [name_of(name) + arguments for name, arguments in parts]


def shareable(wrappers: Iterable[str]) -> list[str]:
    """For a policy file, which says nothing of the user's folders."""
    parts = map(_split, wrappers)
    return [Path(name).name + arguments for name, arguments in parts]


def code_among(wrappers: Wrappers) -> list[str]:
    """The names that a stranger's run or policy may not have imported, or called."""
    names = [_split(each)[0] for each in listed(wrappers) if isinstance(each, str)]
    return [name for name in names if not HARMLESS.fullmatch(name)]


def as_options(wrappers: Iterable[str]) -> str:
    """As they are typed in a shell."""
    plain = re.compile(r"[\w .,:/=()\[\]'-]*").fullmatch
    words = (f'"{each}"' if "(" in each and plain(each) else shlex.quote(each) for each in wrappers)
    return " ".join(f"--wrap {word}" for word in words)


def _split(text: str) -> tuple[str, str]:
    """The name, and any arguments in their brackets."""
    if text.startswith(IN_MEMORY):
        return text, ""
    if not (found := CALL.fullmatch(text)):
        raise InputError(
            f"{text!r} names no wrapper. Write Name, module:Name or path.py:Name, with any "
            'arguments in brackets: --wrap "FrameStackObservation(4)"'
        )
    return found[1], found[2] or ""


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        """As in `--set` and TOML."""
        return ast.Constant(WORDS[node.id]) if node.id in WORDS else node


def _parse(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    refuse_in_memory(text)
    name, arguments = _split(text)
    try:
        call = _Words().visit(ast.parse(f"f{arguments or '()'}", mode="eval")).body
        if not isinstance(call.func, ast.Name) or not all(each.arg for each in call.keywords):
            raise ValueError
        keywords = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
        return name, list(map(ast.literal_eval, call.args)), keywords
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError):
        raise InputError(
            f"The arguments of {_label(text)} are not plain values, such as 4, 'text', True or "
            "[1, 2]. Nothing is evaluated: for more, name your own function as path.py:name."
        ) from None


def _find(name: Wrapper, batched: bool) -> Callable[..., Any]:
    if callable(name) or ":" in name:
        return load_code(name)
    home = gymnasium.wrappers.vector if batched else gymnasium.wrappers
    if name not in (known := set(home.__all__) - {"vector"}):
        hint = did_you_mean(name, known) or " Name another as module:Name or path.py:Name."
        if batched and name in gymnasium.wrappers.__all__:
            hint = " It wraps one environment: apply it to each, where the VectorEnv is made."
        raise InputError(f"{home.__name__} has no {name!r}.{hint}")
    try:
        return getattr(home, name)  # type: ignore[no-any-return]
    except Exception as error:  # Some are imported only now.
        raise InputError(f"Could not load {name}: {type(error).__name__}: {error}") from error


def _label(wrapper: Wrapper) -> str:
    return shareable(recorded([wrapper]))[0].removeprefix(IN_MEMORY)


def _usage(function: Callable[..., Any]) -> str:
    try:
        _, *parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ""
    names = (str(each.replace(annotation=each.empty)) for each in parameters)
    return f" It takes: {', '.join(names) or 'no arguments'}."
