"""A trace is never silently stale: what changes takes effect, or the function runs in torch."""

import functools
import itertools
import os
import random
import subprocess
import sys
import time
import types
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

from zoo_neural.tracing import Traced

ONES = np.ones(3, np.float32)
FACTOR = 2.0
CONFIG = types.ModuleType("config")


def traced(function, **options):
    return Traced(function, np.random.default_rng(0), **options)


def helper(x):
    return x * FACTOR


@dataclass(slots=True)
class Slotted:
    value: float = 2.0


class Base:
    shared = 2.0

    def scaled(self, x):
        return x * self.hidden


class Holder(Base):
    def __init__(self):
        self.plain = self.hidden = self.behind = 2.0
        self.table, self.items, self.slotted = {"a": [Slotted()]}, [2.0], Slotted()
        self.space, self.array = types.SimpleNamespace(value=2.0), np.array([2.0], np.float32)
        self.tensor, self.whole, self.flag = torch.tensor(2.0), torch.tensor(2), False
        self.module = nn.Sequential(nn.Threshold(5, 2.0))
        self.method = lambda x: 2 * x
        self.method.factor = 2.0

    def scaled(self, x):
        return super().scaled(x)

    @property
    def computed(self):
        return self.behind + 0

    @functools.cached_property
    def cached(self):
        return 2.0


def assign(path):
    return lambda h: exec(path, {"h": h, "torch": torch, "nn": nn, "CONFIG": CONFIG})


CHANGES = {
    "attribute": (lambda h, x: x * h.plain, "h.plain = 3.0"),
    "by name": (lambda h, x: x * getattr(h, "pla" + "in"[: len(x)]), "h.plain = 3.0"),
    "vars": (lambda h, x: x * vars(h)["plain"], "h.plain = 3.0"),
    "new attribute": (lambda h, x: x * getattr(h, "later", 2), "h.later = 3"),
    "shadowed": (lambda h, x: x * h.shared, "h.shared = 3.0"),
    "super": (lambda h, x: h.scaled(x), "h.hidden = 3.0"),
    "replaced method": (lambda h, x: h.scaled(x), "h.scaled = lambda x: 3 * x"),
    "property": (lambda h, x: x * h.computed, "h.behind = 3.0"),
    "cached": (lambda h, x: x * h.cached, "h.cached = 3.0"),
    "nested": (lambda h, x: x * h.table["a"][0].value, "h.table['a'][0].value = 3.0"),
    "appended": (lambda h, x: x * sum(h.items), "h.items.append(1.0)"),
    "namespace": (lambda h, x: x * h.space.value, "h.space.value = 3.0"),
    "array": (lambda h, x: x * float(h.array[0]), "h.array[0] = 3"),
    "array as tensor": (lambda h, x: x * torch.tensor(h.array), "h.array[0] = 3"),
    "tensor in place": (lambda h, x: x * h.tensor, "h.tensor.fill_(3)"),
    "other tensor": (lambda h, x: x * h.tensor, "h.tensor = torch.tensor(3.0)"),
    "other memory": (lambda h, x: x * h.tensor, "h.tensor.data = torch.tensor(3.0)"),
    "integer tensor": (lambda h, x: x * h.whole, "h.whole += 1"),
    "branch": (lambda h, x: 3 * x if h.flag else 2 * x, "h.flag = True"),
    "function": (lambda h, x: h.method(x), "h.method = lambda x: 3 * x"),
    "module's setting": (lambda h, x: h.module(x), "h.module[0].value = 3.0"),
    "another layer": (lambda h, x: h.module(x), "h.module.append(nn.Threshold(5, 3.0))"),
    "hook": (lambda h, x: h.module(x), "h.module.register_forward_hook(lambda m, i, o: o + 1)"),
    "class of self": (lambda h, x: x * type(h).shared, "type(h).__base__.shared = 3.0"),
    "function's attribute": (lambda h, x: x * h.method.factor, "h.method.factor = 3.0"),
    "module by name": (lambda h, x: x * getattr(CONFIG, "value", 0), "CONFIG.value = 3.0"),
    "python module": (lambda h, x: x * CONFIG.value, "CONFIG.value = 3.0"),
    "class": (lambda h, x: x * Base.shared, "type(h).__base__.shared = 3.0"),
    "method's code": (lambda h, x: h.scaled(x), "type(h).scaled = lambda h, x: 3 * x"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_value_that_changes_takes_effect(name, monkeypatch):
    monkeypatch.setattr(CONFIG, "value", 2.0, raising=False)
    monkeypatch.setattr(Base, "shared", 2.0)
    monkeypatch.setattr(Holder, "scaled", Holder.scaled)
    (function, change), holder = CHANGES[name], Holder()
    call = traced(types.MethodType(function, holder))
    assert call(ONES)[0] == call(ONES)[0] == 2
    assert [(each.reason, each.retraces) for each in call.traces] == [(None, 0)]
    assign(change)(holder)
    assert call(ONES)[0] == 3
    assert "__getattribute__" not in {*vars(Holder), *vars(nn.Sequential)}


@pytest.mark.parametrize("padding", [0, 1])
def test_a_convolutions_weight_may_move_to_other_memory(padding):
    layer, pictures = nn.Conv2d(2, 1, 1, padding=padding, bias=False), np.ones((1, 2, 1, 1))
    call = traced(lambda x: layer(x).sum())
    assert call(pictures) == call(pictures)
    layer.weight.data = torch.full_like(layer.weight, 3.0)
    assert call(pictures) == 6


def test_globals_closures_and_edited_helpers_take_effect(monkeypatch):
    shift = 0.0
    call = traced(lambda x: helper(x) + shift)
    assert call(ONES)[0] == 2
    shift = 1.0
    assert call(ONES)[0] == 3
    monkeypatch.setitem(globals(), "FACTOR", 5.0)
    assert call(ONES)[0] == 6
    monkeypatch.setitem(globals(), "helper", lambda x: -x)
    assert call(ONES)[0] == 0


def test_what_is_not_read_may_change_and_floats_are_inputs(caplog):
    holder = Holder()
    call = traced(lambda x, factor: x * holder.plain * factor)
    for step in range(5):
        holder.hidden, holder.plain = step, 1.0 + 1.0 * (step >= 0)
        assert call(ONES, step * 1.0)[0] == 2 * step
    assert ([each.retraces for each in call.traces], caplog.messages) == ([0], [])


def test_a_number_that_keeps_changing_is_named_once(caplog):
    holder = Holder()
    call = traced(lambda x: x * holder.plain)
    for holder.plain in range(6):
        assert call(ONES)[0] == holder.plain
    [message] = caplog.messages
    assert "whenever Holder.plain changes" in message


def counting(h, x):
    h.plain += 1
    return x * h.plain


def collecting(h, x):
    h.items.append(1.0)
    return x * sum(h.items)


def keeping(h, x):
    h.tensor = h.tensor + x[0]
    return h.tensor * x


def branching(h, x):
    h.tensor.add_(1)
    return x if h.tensor > 3 else -x


def stepping(h, x):
    h.optimiser.zero_grad()
    (h.weight * x).sum().backward()
    h.optimiser.step()
    return h.weight * x


def catching(h, x):
    try:
        return x * x.sum().item()
    except Exception:
        return x


def counting_globally(h, x):
    global FACTOR
    FACTOR += 1
    return x * FACTOR


def counting_in_the_class(h, x):
    Base.shared += 1
    return x * h.shared


def counting_in_a_slot(h, x):
    h.slotted.value += 1
    return x * h.slotted.value


EAGER = {
    counting_in_a_slot: "it changes value",
    (lambda h, x: torch.tensor([x.sum(), x.mean()])): "reads the value",
    (lambda h, x: torch.Tensor([x.sum()])): "reads the value",
    (lambda h, x: torch.linspace(0, x[0], 3)): "a range depends on a tensor",
    (lambda h, x: x.unsqueeze_(1)): "reshaped in place",
    (lambda h, x: x * (h.weight.grad is None)): "`grad`",
    counting: "it changes plain",
    collecting: "it changes Holder.items",
    keeping: "it changes tensor",
    branching: "as `if` and `item()` do, at test_watching.py:",
    stepping: "torch's optimisers",
    catching: "reads the value",
    counting_globally: "assigns to `FACTOR`",
    counting_in_the_class: "it changes shared",
    (lambda h, x: x * h.rng.random()): "draws from `Holder.rng`",
    (lambda h, x: x * next(h.counter)): "`Holder.counter` may give another value",
    (lambda h, x: x * (time.time() > 0)): "`time` may give another value",
    (lambda h, x: x * (random.random() < 2)): "`random` may give another value",
    (lambda h, x: x * (np.random.rand() < 2)): "`numpy.random` may give another value",
    (lambda h, x: torch.tensor(x.numpy() * 2)): "reads the value",
    (lambda h, x: x * x.tolist()[0]): "reads the value",
    (lambda h, x: x[x > 0]): "indexed by a mask",
    (lambda h, x: x.sort().values): "the loop cannot do sort, at test_watching.py:",
    (lambda h, x: x.double() / 3): "not float32",
    (lambda h, x: x.mul_(2)): "an argument",
}


@pytest.mark.parametrize(("function", "reason"), EAGER.items(), ids=list(EAGER.values()))
def test_anything_else_runs_in_torch_with_one_line(function, reason, caplog, monkeypatch):
    results = []
    for compiled in (False, True):
        monkeypatch.setitem(globals(), "FACTOR", 2.0)
        monkeypatch.setattr(Base, "shared", 2.0)
        holder = Holder()
        holder.rng, holder.counter = np.random.default_rng(1), itertools.count()
        holder.weight = torch.ones(3, requires_grad=True)
        if function is stepping:
            holder.optimiser = torch.optim.SGD([holder.weight], 0.1)
        call = traced(types.MethodType(function, holder), compiled=compiled)
        results.append([call(ONES * n).tolist() for n in range(1, 5)])
    assert results[0] == results[1]
    [message] = caplog.messages
    assert "runs in eager torch" in message
    assert reason in message


def test_what_cannot_be_watched_is_found_by_tracing_again(monkeypatch, caplog):
    monkeypatch.setenv("A_FACTOR", "2")
    call = traced(lambda x: x * float(os.getenv("A_FACTOR")))
    call(ONES)
    monkeypatch.setenv("A_FACTOR", "3")
    assert [call(ONES)[0] for _ in range(70)][-1] == 3
    assert "cannot be watched" in caplog.text


class Noisy:
    def __init__(self):
        self.noise = np.random.default_rng().random()


def test_a_class_that_draws_is_traced_only_if_it_is_not_used():
    named, used = traced(lambda x: x * isinstance(x, Noisy)), traced(lambda x: x * Noisy().noise)
    assert len({used(ONES)[0] + named(ONES)[0] for _ in range(4)}) == 4
    assert [bool(each.traces[0].program) for each in (named, used)] == [True, False]


def test_tensors_within_other_objects_are_never_stale():
    call = traced(lambda x: torch.distributions.Normal(x * 2, 1.0))
    assert [call(ONES * n).mean[0] for n in (1, 2, 3)] == [2, 4, 6]


def test_minibatches_give_the_mean_of_plain_numbers_too():
    assert traced(lambda x: {"sum": x.sum().item()}).minibatches(2, np.arange(8.0)) == {"sum": 7}


def test_a_hidden_draw_is_found_before_the_second_minibatch():
    seen = torch.zeros(4)
    traced(lambda row: seen.index_fill_(0, row, Noisy().noise)).minibatches(1, np.arange(4))
    assert len(set(seen.tolist())) == 4


def test_an_error_is_the_functions_own(caplog):
    with pytest.raises(RuntimeError, match="size of tensor a"):
        traced(lambda x: x + x[:2])(ONES)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("function", "good", "bad", "error"),
    [
        (lambda i: torch.ones(3).gather(0, i), 2, 3, IndexError),
        (lambda i: torch.ones(3).gather(0, i), 0, -1, IndexError),
        (lambda i: torch.ones(3, 2)[i], -3, -4, IndexError),
        (lambda i: torch.ones(3, 2)[i * 0, i], 1, 2, IndexError),
        (lambda i: torch.zeros(3).scatter(0, i, 1.0), 2, 10**6, IndexError),
        (lambda i: torch.distributions.Normal(0, i * 1.0).entropy(), 1, -1, ValueError),
        (lambda i: i * i, 4000, 5000, OverflowError),
    ],
)
def test_what_torch_would_refuse_later_is_refused(function, good, bad, error):
    call = traced(function)
    for _ in range(2):
        call(np.array([good]))
    assert call.traces[0].program
    with pytest.raises(error):
        call(np.array([bad]))


def test_the_loop_is_compiled_once_says_so_and_survives_a_bad_cache(tmp_path):
    code = (
        "import logging; logging.basicConfig(level='INFO')\n"
        "from zoo_neural.loop.compiling import compiled_loop\n"
        "print(compiled_loop().run(0, 0, 0, 0))"
    )

    def notices(folder):
        environment = os.environ | {"ZOO_CACHE_DIR": str(tmp_path / folder)}
        done = subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, text=True
        )
        assert done.stdout == "-1\n"
        return done.stderr

    assert "Compiling" in notices("cache")
    assert notices("cache") == ""
    [file] = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert "Compiling" in notices("cache")
    assert "Cannot keep loop-" in notices(file)
