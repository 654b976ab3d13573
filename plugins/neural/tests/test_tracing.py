"""A traced function gives what torch gives: on random graphs, and on the layers that RL uses."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import distributions, nn
from torch.nn import functional

from zoo_neural.adam import Adam
from zoo_neural.gradients import gradient_of
from zoo_neural.tracing import Traced, seeded


def on_both_paths(function, *arguments):
    """The results by the compiled loop, which must have run, and by eager torch."""
    pair = [Traced(function, np.random.default_rng(0), compiled=each) for each in (True, False)]
    results = [each(*arguments) for each in pair]
    assert [each.reason for each in pair[0].traces] == [None]
    return results


def assert_same(function, *arguments, tolerance=2e-5):
    for found, wanted in zip(*on_both_paths(function, *arguments), strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        scale = abs(np.nan_to_num(wanted * 1.0, posinf=0, neginf=0)).max(initial=0)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * (scale + 0.1))


@settings(max_examples=12)
@given(st.data())
def test_a_convolution_and_its_gradients_in_any_geometry_and_layout(data):
    def numbers(low, high, count=2):
        return data.draw(st.tuples(*[st.integers(low, high)] * count))

    (batch, channels), (filters,), sides = numbers(1, 5), numbers(1, 35, 1), numbers(7, 20)
    kernel, geometry = numbers(1, 4), (numbers(1, 3), numbers(0, 2), numbers(1, 2))
    layouts = st.sampled_from([torch.contiguous_format, torch.channels_last])
    layouts = data.draw(st.tuples(layouts, layouts))

    def function(x, weight, bias):
        leaves = [each.clone().requires_grad_() for each in (x, weight, bias)]
        pair = (each.to(memory_format=form) for each, form in zip(leaves, layouts, strict=False))
        out = functional.conv2d(*pair, leaves[2], *geometry)
        gradients = torch.autograd.grad((out / 5).sin().sum(), leaves, create_graph=True)
        second = torch.autograd.grad(sum((each * each).mean() for each in gradients), leaves)
        back = functional.conv_transpose2d(
            out, weight, x[0, :, 0, 0], *geometry[:2], 0, 1, geometry[2]
        )
        return out, *gradients, *second, back

    shapes = (batch, channels, *sides), (filters, channels, *kernel), filters
    assert_same(function, *map(np.random.default_rng(0).standard_normal, shapes))


def last(x):
    return x.shape[-1]


def some_indices(x, count):
    return torch.tensor([(7 * n + 1) % last(x) for n in range(count)])


def written_in_place(x, y):
    x = x.clone()
    x[..., :1] = y[..., -1:] * 2
    x[..., 1:] += 1
    return x.relu_()


ACTIVATIONS = "relu relu6 elu selu gelu silu mish softplus softsign leaky_relu logsigmoid hardtanh"
ACTIVATIONS += " hardswish tanh sigmoid"
# Each takes two tensors of one shape. None has a pole or a jump that random numbers come near.
OPERATIONS = {
    **{name: lambda x, y, name=name: getattr(functional, name)(x) for name in ACTIVATIONS.split()},
    "add": lambda x, y: torch.add(x, y, alpha=0.5),
    "sub": lambda x, y: 1 - x - y,
    "mul": lambda x, y: x * y.tanh(),
    "div": lambda x, y: x / (1 + y.abs()),
    "pow": lambda x, y: x.tanh() ** 3 + (1 + y**2) ** 0.3 + (2 + x.cos()) ** -2,
    "exp": lambda x, y: x.clamp(max=2).exp() + y.clamp(-1, 1).expm1(),
    "log": lambda x, y: (x**2 + 1).log() + y.abs().log1p(),
    "roots": lambda x, y: (x**2 + 1).sqrt() + (y**2 + 1).rsqrt() + x.sin().erf(),
    "extremes": lambda x, y: torch.maximum(x, y + 0.3) - torch.minimum(x + 0.2, y),
    "where": lambda x, y: torch.where((x > 0.1) & ~(y >= 0.3), x, 2 * y),
    "masked": lambda x, y: x.masked_fill(y < -0.37, 2.0),
    "addcmul": lambda x, y: torch.addcmul(x[0], x.tanh(), y).addcmul_(x, y),
    "lerp": lambda x, y: x.lerp(y, 0.3) + torch.addcmul(x, x.tanh(), y, value=0.5),
    "logaddexp": torch.logaddexp,
    "softmax": lambda x, y: x.softmax(-1) + y.log_softmax(0),
    "logsumexp": lambda x, y: x - y.logsumexp(-1, keepdim=True),
    "sums": lambda x, y: (
        x * y.tanh().sum(0, keepdim=True).tanh() + y.mean(-1, keepdim=True) + x.mean()
    ),
    "moments": lambda x, y: x / (1 + y.var(-1, correction=0, keepdim=True)) + y.norm().tanh(),
    "largest": lambda x, y: x + y.max(-1, keepdim=True).values - y.amin(0, keepdim=True),
    "layer norm": lambda x, y: functional.layer_norm(x, x.shape[-1:], eps=0.1),
    "product": lambda x, y: (x @ y.mT).tanh() @ x / last(x),
    "transpose": lambda x, y: x.transpose(0, -1) + 1,
    "reshape": lambda x, y: x.reshape(-1, x.shape[0]),
    "slice": lambda x, y: x[..., ::2] + y[..., :1],
    "cat": lambda x, y: torch.cat([x, y[..., :2]], -1),
    "stack": lambda x, y: torch.stack([x, y], 1).mean(1) + torch.stack([x, y])[1],
    "chunk": lambda x, y: torch.cat(x.chunk(2, -1)[::-1], -1),
    "expand": lambda x, y: x[:1].expand_as(y) * 0.5 + y.repeat(2, *[1] * (y.ndim - 1))[: len(y)],
    "gather": lambda x, y: x.gather(-1, some_indices(x, 3).expand(*x.shape[:-1], 3)),
    "index": lambda x, y: x[..., some_indices(x, 4) - 1] + y.index_select(-1, some_indices(y, 1)),
    "scatter": lambda x, y: x.scatter(-1, some_indices(x, 1).expand(*x.shape[:-1], 1), y[..., :1]),
    "in place": written_in_place,
    "detach": lambda x, y: x + y.detach(),
    "losses": lambda x, y: (
        functional.smooth_l1_loss(x, y, reduction="none") + functional.mse_loss(x, y).tanh()
    ),
}


def graph_of(names, shape, seed):
    weights = torch.randn(2, *shape, generator=torch.Generator().manual_seed(seed)).requires_grad_()

    def function(x):
        values = [weights[0] + x, weights[1]]
        for name in names:
            other = next((each for each in values[-2::-1] if each.shape == values[-1].shape), None)
            values.append(
                OPERATIONS[name](values[-1], values[-1].sin() if other is None else other)
            )
        return values[-1], gradient_of((values[-1].sin() + 0 * weights.sum()).sum(), [weights])

    return function, np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_and_its_gradient(name):
    assert_same(*graph_of([name], (3, 5, 37), seed=0))


@settings(max_examples=120)
@given(
    names=st.lists(st.sampled_from(sorted(OPERATIONS)), min_size=2, max_size=7),
    shape=st.lists(st.sampled_from([1, 2, 3, 8, 17, 33]), min_size=2, max_size=3),
    seed=st.integers(0, 99),
)
def test_random_graphs_and_their_gradients(names, shape, seed):
    assert_same(*graph_of(names, shape, seed), tolerance=3e-4)


@settings(max_examples=60)
@given(
    sizes=st.tuples(*[st.sampled_from([0, 1, 2, 3, 5, 8, 9, 16, 17, 32, 33, 64, 257, 530])] * 3),
    turned=st.tuples(st.booleans(), st.booleans()),
    bias=st.sampled_from(["none", "row", "column", "whole"]),
)
def test_matrix_products_at_every_edge_of_a_tile(sizes, turned, bias):
    rng, (rows, terms, columns) = np.random.default_rng(sizes), sizes
    x, y = rng.normal(size=(rows, terms)), rng.normal(size=(terms, columns))
    shapes = {"none": (), "row": (columns,), "column": (rows, 1), "whole": (rows, columns)}
    z = rng.normal(size=shapes[bias]) * (bias != "none")

    def product(x, y, z):
        x, y = (each.T if turn else each for each, turn in zip((x, y), turned, strict=True))
        return x @ y if bias == "none" else torch.addmm(z, x, y)

    stored = (each.T if turn else each for each, turn in zip((x, y), turned, strict=True))
    found, _ = on_both_paths(product, *stored, np.asarray(z))
    np.testing.assert_allclose(found, x @ y + z, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sqrt", "relu", "sign", "floor"],
)
def test_functions_are_close_everywhere_and_keep_what_is_not_finite(name):
    sizes = np.geomspace(1e-30, 1e30, 4001)
    special = [0, -1, 88.7, 88.8, np.inf, -np.inf, np.nan]
    points = np.float32([*sizes, *-sizes, *np.linspace(-87, 88, 4001), *special])
    found, _ = on_both_paths(getattr(torch, name), points)
    wanted = getattr(torch, name)(torch.tensor(points).double()).float()
    np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=2e-38)


LAYERS = {
    "alone": lambda x, w, f: f(x @ w),
    "read again": lambda x, w, f: f(y := x @ w) + y,
    "added to in place": lambda x, w, f: f((x @ w).addmm_(x, -2 * w)),
    "partly added to": lambda x, w, f: f(((y := x @ w)[:2].addmm_(x[:2], -2 * w), y)[1]),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("activation", [torch.relu, torch.tanh])
@pytest.mark.parametrize(("rows", "terms", "units"), [(3, 5, 64), (7, 300, 33), (600, 4, 32)])
def test_an_activation_and_its_gradient_within_a_product(layer, activation, rows, terms, units):
    rng = np.random.default_rng(0)
    first = torch.tensor(rng.normal(size=(terms, units)) / 9, dtype=torch.float32).requires_grad_()
    second = torch.tensor(rng.normal(size=(units, 5)), dtype=torch.float32)

    def function(x):
        outputs = LAYERS[layer](x, first, activation) @ second
        return outputs, torch.autograd.grad((outputs * outputs).mean(), first)[0]

    assert_same(function, x := rng.normal(size=(rows, terms)))
    if (layer, rows) == ("alone", 600):
        (traced := Traced(function, rng))(x)
        names = {step.operation for step in traced.traces[0].program.steps}
        assert not names & {"maximum", "above", "tanh_gradient"}


def test_a_gate_that_comes_after_its_product():
    def function(x, weight):
        return [torch.ops.aten.tanh_backward(x @ weight, x.tanh())]

    assert_same(function, *np.random.default_rng(0).normal(size=(2, 32, 32)))


def test_tanh_never_passes_one():
    x = np.r_[np.linspace(4, 12, 200_001), 1e30, np.inf]
    y = Traced(torch.tanh, np.random.default_rng(0))(np.r_[x, -x])
    assert abs(y).max() == y[len(x) - 3] == -y[-1] == 1


def test_whole_numbers_booleans_and_ties():
    def function(x, actions, masks):
        best = x.masked_fill(~masks, -math.inf).argmax(1)
        hot = torch.zeros_like(x).scatter_(1, actions[:, None], 1.0)
        picked = x[torch.arange(len(x)), actions]
        counts = masks.sum(1) * 3 - actions, (x * 1.7).long(), masks + masks
        return best, hot, picked, *counts, masks.any(1), masks.all(), x.min(0).indices, x.argmin()

    rng = np.random.default_rng(0)
    x = rng.integers(-2, 3, (40, 5)) * 1.0
    assert_same(function, x, rng.integers(5, size=40), rng.random((40, 5)) < 0.5)


def test_idioms_that_read_no_value():
    def function(x, actions, limit):
        total = torch.tensor(0.0)
        total += x.clamp(0, limit).sum() + x.norm(1)
        rounded = (3 * x).round(), (3 * x).ceil(), (x.tanh() / 2).atanh()
        return total, *rounded, functional.one_hot(actions, 4), torch.normal(1, 0.2, size=(3,))

    assert_same(function, np.random.default_rng(0).normal(size=9), np.array([3, 0]), 0.5)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.LayerNorm(12), nn.Linear(12, 12), nn.GELU())

    def forward(self, x):
        return x + self.block(x)


class Stepped(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def forward(self, x):
        state = None
        for step in x.view(-1, 3, 4).unbind(1):
            state = self.cell(step, state)
        return state[0] if isinstance(state, tuple) else state


class Sequence(nn.GRU):
    def forward(self, x):
        return super().forward(x.view(-1, 3, 4))[0][:, -1]


class LongSequence(nn.LSTM):
    def forward(self, x):
        return super().forward(x.view(-1, 3, 4))[0][:, -1]


class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4, 5, padding_idx=1)

    def forward(self, x):
        return self.table(x.abs().clamp(max=3).long()).flatten(1)


class Stacked(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter(torch.randn(3, 12, 5)),
            nn.Parameter(torch.randn(3, 1, 5)),
        )

    def forward(self, x):
        return torch.baddbmm(self.bias, x.expand(3, -1, -1), self.weight).min(0).values


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.keys = nn.Linear(4, 4)

    def forward(self, x):
        x = x.view(-1, 3, 4)
        return (torch.einsum("bik,bjk->bij", x, self.keys(x)).softmax(-1) @ x).flatten(1)


def pictures(shape, *layers):
    return nn.Sequential(
        nn.Linear(12, math.prod(shape)), nn.Unflatten(1, shape), *layers, nn.Flatten()
    )


MODULES = {
    "mlp": lambda: nn.Sequential(
        nn.Linear(12, 40), nn.ReLU(inplace=True), nn.Linear(40, 3, bias=False)
    ),
    "residual": Residual,
    "rms norm": lambda: nn.Sequential(nn.Linear(12, 8), nn.RMSNorm(8), nn.PReLU()),
    "batch norm": lambda: nn.Sequential(nn.Linear(12, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh()),
    "dropout": lambda: nn.Sequential(nn.Linear(12, 30), nn.Dropout(0.3), nn.Linear(30, 2)),
    "gru cell": lambda: Stepped(nn.GRUCell(4, 6)),
    "lstm cell": lambda: Stepped(nn.LSTMCell(4, 6)),
    "gru": lambda: Sequence(4, 6, batch_first=True),
    "lstm": lambda: LongSequence(4, 6, batch_first=True),
    "embedding": Embedded,
    "stacked": Stacked,
    "attention": Attending,
    "conv": lambda: pictures((2, 7, 6), nn.Conv2d(2, 3, (3, 2)), nn.ReLU(), nn.Conv2d(3, 4, 2, 2)),
    "padded conv": lambda: pictures(
        (2, 7, 6), nn.Conv2d(2, 3, 3, 2, (1, 2), 2, bias=False), nn.BatchNorm2d(3)
    ),
    "conv1d": lambda: pictures(
        (2, 9), nn.Conv1d(2, 4, 3, padding=1, bias=False), nn.GroupNorm(2, 4)
    ),
}


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize("training", [True, False])
def test_a_module_learns_as_in_plain_torch(name, training):
    rng = np.random.default_rng(0)
    with seeded(rng):
        ours = MODULES[name]().train(training)
    theirs, adam = copy.deepcopy(ours), Adam(ours, max_norm=0.05, epsilon=1e-4)
    optimiser = torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-4)
    inputs = rng.normal(size=(3 * 9, 12)).astype(np.float32)

    def update(x, rate):
        adam.minimise((ours(x) - 1).square().mean(), rate)

    traced = Traced(update, copy.deepcopy(rng))
    traced.minibatches(9, inputs, 0.01)
    assert [each.reason for each in traced.traces] == [None]
    with seeded(rng):
        for batch in torch.tensor(inputs).split(9):
            optimiser.zero_grad()
            (theirs(batch) - 1).square().mean().backward()
            nn.utils.clip_grad_norm_(theirs.parameters(), 0.05)
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=2e-5, rtol=1e-4)


def squashed(x):
    normal = distributions.Normal(x[:, :2], x[:, 2:].exp() / 4)
    return distributions.TransformedDistribution(normal, distributions.TanhTransform(cache_size=1))


DISTRIBUTIONS = {
    "normal": lambda x: distributions.Normal(x[:, :2], functional.softplus(x[:, 2:])),
    "independent": lambda x: distributions.Independent(distributions.Normal(x, 1.0), 1),
    "squashed": squashed,
    "categorical": lambda x: distributions.Categorical(logits=x),
    "by probabilities": lambda x: distributions.Categorical(x.softmax(1)),
    "bernoulli": lambda x: distributions.Bernoulli(logits=x[:, 0]),
    "laplace": lambda x: distributions.Laplace(x[:, :2], x[:, 2:].exp()),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_torchs_distributions(name):
    rng = np.random.default_rng(0)
    weights = torch.tensor(rng.normal(0, 0.5, (20, 4)), dtype=torch.float32, requires_grad=True)

    def function(other, actions):
        new, old = DISTRIBUTIONS[name](weights), DISTRIBUTIONS[name](other)
        if new.has_rsample:
            actions = new.rsample()
        terms = [new.log_prob(actions.float() if name == "bernoulli" else actions)]
        if name != "squashed":
            terms += [new.entropy(), distributions.kl_divergence(old, new)]
        return *terms, gradient_of(sum(term.sum() for term in terms), [weights])

    assert_same(function, rng.normal(size=(20, 4)), rng.integers(2, size=20), tolerance=1e-4)


def test_random_numbers_follow_the_generator_and_leave_torchs_alone():
    def draws(x):
        return torch.randn_like(x), torch.rand(3), torch.randint(9, (4,)), torch.normal(x, x + 1)

    state = torch.get_rng_state()
    assert_same(draws, np.zeros(50))
    traced = Traced(draws, np.random.default_rng(0))
    assert not np.array_equal(traced(np.zeros(50))[0], traced(np.zeros(50))[0])
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("compiled", [True, False])
@given(count=st.integers(1, 70), batch_size=st.integers(1, 80), epochs=st.integers(0, 3))
def test_each_epoch_sees_every_row_once(compiled, count, batch_size, epochs):
    seen, largest = torch.zeros(count), torch.zeros(())

    def update(rows, pair, weight):
        seen.index_add_(0, rows, (pair["twice"] - rows) * weight)
        largest.clamp_(min=len(rows))

    rows = np.arange(count)
    traced = Traced(update, np.random.default_rng(0), compiled=compiled)
    traced.epochs(epochs, batch_size, rows, {"twice": 2.0 * rows, "none": None}, 0.5)
    assert seen.tolist() == (epochs * rows / 2).tolist()
    assert largest <= batch_size


@pytest.mark.parametrize("units", [64, 96, 130])
@pytest.mark.parametrize("activation", [torch.relu, torch.tanh])
def test_layers_with_few_inputs_and_one_output(activation, units):
    rng = np.random.default_rng(units)
    first, last = (
        torch.tensor(rng.normal(size=shape), dtype=torch.float32, requires_grad=True)
        for shape in ((3, units), (units, 1))
    )

    def function(x):
        values = activation(x @ first) @ last
        return values, gradient_of(values.sin().mean(), [first, last])

    assert_same(function, rng.normal(size=(13, 3)), tolerance=3e-4)
