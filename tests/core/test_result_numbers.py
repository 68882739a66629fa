import dataclasses
import io
import math
import operator
import pickle
from collections.abc import Mapping
from fractions import Fraction

import numpy as np
import pytest
from gmpy2 import mpq
from hypothesis import given
from hypothesis import strategies as st
from oracles import load_example

import gambit_bridge as gb
from gambit_bridge.core.rational import wrap_exact

GAME = gb.BimatrixGame(defender=[[2, 0], [0, 1]], attacker=[[0, 1], [1, 0]])


def collect_numbers(value):
    """Yield the rationals and floats in the public fields of a result, outside its game."""
    if isinstance(value, gb.Game):
        return
    if dataclasses.is_dataclass(value):
        value = [item for name, item in vars(value).items() if not name.startswith("_")]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple | np.ndarray):
        for item in value:
            yield from collect_numbers(item)
    elif isinstance(value, float) or hasattr(value, "denominator"):
        yield value


def test_utility_and_values_derived_from_it_can_be_formatted():
    play = gb.solve(GAME).equilibria[0].defender
    assert play.utility == Fraction(2, 3) == play.utility
    assert f"{play.utility} {play.utility:.3f} {-play.utility:8.1%}" == "2/3 0.667   -66.7%"
    assert f"{100 * play.probabilities.sum() - play.utility:.2f}" == "99.33"
    assert [f"{probability:.1f}" for probability in play.dense(3)] == ["0.5", "0.5", "0.0"]


@pytest.mark.parametrize(
    "compute_result",
    [
        lambda: gb.solve(load_example("two_attackers")),
        lambda: gb.solve(load_example("theorem1"), "stackelberg", margin=0.001),
        lambda: gb.compare(load_example("proposition3")),
        lambda: gb.check(GAME, io.StringIO("NE,1,0,1,0")),
        lambda: gb.regimes(load_example("madry")),
        lambda: gb.crossings(load_example("madry")),
        lambda: gb.pairs(load_example("proposition3")),
        lambda: gb.discretize(load_example("proposition3"), delta=1),
        lambda: gb.evaluate(gb.fit_policy(GAME), GAME, resamples=0),
        lambda: gb.evaluate(
            gb.fit_policy(load_example("madry")), load_example("madry"), resamples=2
        ),
        lambda: gb.evaluate(
            gb.fit_policy(load_example("cards")), load_example("cards"), resamples=0
        ),
        lambda: [load_example("madry").ccr(0.1), load_example("madry").attacker_mu],
    ],
)
def test_every_number_in_a_result_can_be_formatted(compute_result):
    values = list(collect_numbers(compute_result()))
    assert values
    for value in values:
        assert float(f"{value:.3f}") == pytest.approx(float(value), abs=0.0006, nan_ok=True)


@given(st.fractions(), st.fractions().filter(bool))
def test_arithmetic_agrees_with_fraction(left, right):
    wrapped_left, wrapped_right = wrap_exact(mpq(left)), wrap_exact(mpq(right))
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "eq", "ne", "lt", "le", "ge"):
        function = getattr(operator, name)
        expected = function(left, right)
        assert function(wrapped_left, wrapped_right) == expected
        for convert in (Fraction, mpq):
            assert function(wrapped_left, convert(right)) == expected
            assert function(convert(left), wrapped_right) == expected
    for function in (abs, bool, int, float, hash, str, round, math.floor, math.ceil, Fraction):
        assert function(wrapped_left) == function(left)
    assert f"{wrapped_left**2:,.4f}" == f"{left**2:,.4f}"
    assert pickle.loads(pickle.dumps(wrapped_left)) == left


def test_rational_beyond_the_integer_string_limit_prints():
    value = wrap_exact(mpq(10**5000, 3 * 10**5000 + 1))
    assert (len(f"{value}"), f"{value:.3f}") == (10_003, "0.333")
