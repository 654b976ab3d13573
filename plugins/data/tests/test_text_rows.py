import csv
import io
from dataclasses import dataclass

import numpy as np
import pyarrow
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo_data
from zoo_core.critic import QCritic
from zoo_core.functions import Function
from zoo_core.policies import GreedyPolicy
from zoo_core.spaces import Spaces
from zoo_data import cells
from zoo_data.text_rows import csv_pieces


def read_back(columns, separator=","):
    text = b"".join(csv_pieces(columns, separator)).decode()
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))


@settings(max_examples=60)
@given(st.data(), st.sampled_from([32, 64]))
def test_numbers_are_spelt_as_numpy_spells_them(data, width):
    edges = st.sampled_from([0.0, -0.0, 1.0, -7.0, 1e-4, 1e-5, 0.1, 999999.0, 1e6, 1e10, 1e16])
    numbers = st.lists(st.floats(width=width) | st.floats(-10, 10) | edges, min_size=1)
    column = np.array(data.draw(numbers), f"f{width // 8}")
    rows = read_back({"at": np.arange(len(column)), "x": column})
    assert rows[1:] == [[str(at), "" if np.isnan(x) else str(x)] for at, x in enumerate(column)]


@settings(max_examples=60)
@given(st.lists(st.text(' =+-@\t\r\n",1.einfé', max_size=5), min_size=1), st.sampled_from(",\t"))
def test_text_comes_back_whole_and_is_no_formula(texts, separator):
    chunked = pyarrow.chunked_array([["unused", *texts[:1]], texts[1:]], pyarrow.string())[1:]
    rows = read_back({"=a": np.array(texts, object), 'b"': chunked}, separator)
    assert rows == [["'=a", 'b"'], *([cells.inert(each)] * 2 for each in texts)]


def test_flags_and_mixed_labels():
    columns = {"flag": np.array([True, False]), "label": np.array([None, -3], object)}
    assert read_back(columns)[1:] == [["true", ""], ["false", "-3"]]


CALLS = []


@dataclass(eq=False)
class Counted(Function):
    kind = "counted-scores"
    weights: np.ndarray

    def __call__(self, observations):
        CALLS.append(len(observations))
        return observations @ self.weights


@pytest.mark.parametrize(("factor", "calls"), [(1, 1), (2, 2)])
def test_predict_computes_each_different_function_once(factor, calls):
    weights, rows = np.array([[1.0, -1.0]]), np.linspace(-1, 1, 5000, dtype=np.float32)
    policy = GreedyPolicy(Spaces.of(Box(-1, 1, (1,)), Discrete(2)), Counted(weights))
    policy.critic = QCritic(Counted(factor * weights), policy)
    CALLS.clear()
    answer = zoo_data.predict(policy, {"obs": rows})
    assert sum(CALLS) == calls * len(rows)
    assert answer["value"] == pytest.approx(factor * abs(rows))
    assert isinstance(policy.scores, Counted)
