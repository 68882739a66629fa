"""`check` allows for the precision at which a profile was printed."""

import io
import time
from fractions import Fraction as F

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import draw_game, enumerate_with_gambit, load_example

import gambit_bridge as gb

# Matching pennies with unequal payoffs: each player's first action has probability 1/3.
PENNIES = gb.BimatrixGame(defender=[[2, 0], [0, 1]], attacker=[[0, 2], [1, 0]])
LOGIT = (
    "NE,0,0,0.0576603,0.0470508,0.0671562,0.0363343,0.105231,0.686568,"
    "0,0,0.222828,0.236201,0.166663,0.191341,0.0955629,0.0874051,0"
)


def check_text(game, text, **options):
    return gb.check(game, io.StringIO(text), **options)


def format_profile(*probabilities):
    return f"NE,{','.join(map(str, probabilities))}\n"


def test_logit_output_is_checked_to_six_significant_digits():
    game = gb.discretize(load_example("phishing"), points=8).game
    assert check_text(game, LOGIT).verdicts[0].is_rounded
    assert not check_text(game, LOGIT.replace("0.105231,0.686568", "0.105331,0.686468")).ok


@pytest.mark.parametrize("kind", ["aacg", "roc"])
@given(
    seed=st.integers(0, 2**32), format_spec=st.sampled_from([".3g", ".6g", ".3f", ".4e", ".17g"])
)
def test_gambit_equilibria_pass_in_any_number_format(kind, seed, format_spec):
    game, payoffs = draw_game(kind, seed)
    profiles = enumerate_with_gambit(payoffs)
    check = check_text(
        game,
        "".join(format_profile(*(f"{float(p):{format_spec}}" for p in x + y)) for x, y in profiles),
    )
    assert all(verdict.is_equilibrium for verdict in check.verdicts)
    assert check.missing == []


def test_logit_branch_is_skipped_and_untagged_profile_is_checked():
    branch = "0.000000,0.5,0.5,0.5,0.5\n# bifurcation\n1.500000,0.4,0.6,0.45,0.55\n"
    check = check_text(PENNIES, branch + "NE,0.333333,0.666667,0.333333,0.666667\n1,0,1,0\n")
    assert [verdict.is_equilibrium for verdict in check.verdicts] == [True, False]
    with pytest.raises(gb.InputError, match="must reach its NE line"):
        check_text(PENNIES, branch)


@pytest.mark.parametrize("tag", ["ＮＥ", "\x1b[1mNE", "EN"])
def test_malformed_profile_tag_is_rejected(tag):
    with pytest.raises(gb.InputError, match="line 3"):
        check_text(PENNIES, f"start,1,0,1,0\nNE,1/3,2/3,1/3,2/3\n{tag},1,0,1,0")


@pytest.mark.parametrize(
    "text",
    ["NE;0,333;0,667;0,333;0,667;;", "ne\t0.333\t0.667\t0.333\t0.667", '"NE","1/3","2/3",1/3,2/3'],
)
def test_profiles_saved_by_a_spreadsheet_are_read(text):
    check = check_text(PENNIES, text)
    assert (check.ok, check.missing) == (True, [])


@pytest.mark.parametrize(
    "row", [[0.5] + [0.0] * 11, [0.9] + [0.0] * 11, [0.1] * 5 + [0.0] * 7, [0.1] * 12, [0.04] * 12]
)
def test_invalid_sum_is_not_accepted_as_rounding_error(row):
    game = gb.BimatrixGame(defender=np.ones((12, 12)), attacker=np.ones((12, 12)))
    with pytest.raises(gb.InputError, match="must sum to 1"):
        check_text(game, format_profile(*row, *row))
    assert check_text(game, format_profile(*[0.08] * 24)).ok


@pytest.mark.parametrize(("offset", "is_near"), [(F(1, 10**8), True), (F(1, 10**5), False)])
def test_near_equilibrium_uses_simpdiv_tolerance(offset, is_near):
    # The attacker's regret is 2·offset, and the tolerance is 1e-7 of a range of 2.
    check = check_text(
        PENNIES, format_profile(F(1, 3) + offset, F(2, 3) - offset, F(1, 3), F(2, 3))
    )
    (profile,) = check.to_dict()["profiles"]
    assert (profile["is_equilibrium"], profile["near"], check.ok) == (False, is_near, is_near)
    assert check.missing == ([] if is_near else [0])


def test_near_tolerance_is_relative_to_each_players_payoff_range():
    game = gb.BimatrixGame(defender=[[2 * 10**9, 0], [0, 10**9]], attacker=[[0, 2], [1, 0]])
    assert not check_text(game, format_profile(F(1, 2), F(1, 2), F(1, 3), F(2, 3))).ok


def test_rounded_profile_must_be_within_error_of_an_equilibrium():
    # The only equilibrium is uniform. Each payoff gap is within rounding error, but 0.4 is not a
    # rounding of 1/3.
    game = gb.BimatrixGame(defender=np.eye(3), attacker=-np.eye(3))
    assert not check_text(game, format_profile(*[0.4, 0.3, 0.3] * 2)).ok
    assert check_text(game, format_profile(*[0.3] * 6)).ok


def test_check_time_is_linear_in_the_profile_count():
    def measure_seconds_per_profile(size):
        game = gb.BimatrixGame(defender=np.ones((size, size)), attacker=np.ones((size, size)))
        pure_profiles = gb.solve(game).to_dict()
        start = time.process_time()
        assert len(gb.check(game, pure_profiles).verdicts) == size**2
        return (time.process_time() - start) / size**2

    assert measure_seconds_per_profile(64) < 2.2 * measure_seconds_per_profile(20)


def test_timeout_covers_parsing_and_checking():
    start = time.monotonic()
    with pytest.raises(gb.TimeLimitError, match=r"0\.2 s"):
        check_text(PENNIES, "NE,1,0,1,0\n" * 100_000, timeout=0.2)
    assert time.monotonic() - start < 2
