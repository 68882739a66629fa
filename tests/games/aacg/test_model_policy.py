"""The model policy, against an independent implementation of Equations 4 to 7."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from oracles import GAMES, compute_stackelberg_utility, load_example
from scipy.optimize import linprog

import gambit_bridge as gb

LARGE_TEST_SIZE = 10**15


def compute_payoffs(game, r_max, cost_factor=1, launch_factor=1, penalty_factor=1):
    """Return both payoff matrices without the defender's initial costs.

    The factors scale the attacker's ongoing cost, launch cost and penalty.
    """
    defender, attacker, sample_count = game.defender, game.attacker, game.samples
    accuracy, robustness = game.accuracy.astype(float)[:, None], game.robustness.astype(float)
    reward, defender_penalty, model_costs, attack_rewards, attack_costs = (
        np.array(value, dtype=float)
        for value in (
            defender.reward,
            defender.penalty,
            defender.ongoing_cost,
            attacker.reward,
            attacker.ongoing_cost,
        )
    )
    correct = np.hstack([(1 - r_max) * accuracy + r_max * robustness, accuracy])
    income = (
        attack_rewards * (1 - robustness)
        - penalty_factor * float(attacker.penalty) * robustness
        - cost_factor * attack_costs
    )
    gains = sample_count * r_max * income - launch_factor * float(attacker.launch_cost)
    defender_payoffs = sample_count * (
        reward * correct - defender_penalty * (1 - correct) - model_costs.reshape(-1, 1)
    )
    return defender_payoffs, np.hstack([gains, 0 * accuracy])


def compute_loss(game, x, *scenario):
    defender_utilities, attacker_utilities = (
        x @ table for table in compute_payoffs(game, *scenario)
    )
    initial_costs = (np.array(game.defender.initial_cost, dtype=float) * (x > 0)).sum()
    utility = (
        defender_utilities[attacker_utilities >= attacker_utilities.max() - 1e-12].min()
        - initial_costs
    )
    return game.samples * float(game.defender.reward) - utility


def get_model_probabilities(game, policy):
    probabilities = {action["model"]: action["probability"] for action in policy.actions}
    return np.array([probabilities.get(model, 0) for model in game.models])


def draw_game(seed, **settings):
    rng = np.random.default_rng(seed)
    model_count, attack_count = rng.integers(2, 6), rng.integers(1, 5)
    effort = rng.random(model_count)

    def choose_option(*options):
        return options[rng.integers(len(options))]

    return gb.AACGame(
        accuracy=(0.97 - 0.25 * effort**2).round(3),
        robustness=(
            0.6 * effort[:, None] + rng.uniform(0, 0.35, (model_count, attack_count))
        ).round(3),
        r_max=rng.uniform(0.05, 0.8),
        samples=10,
        test_size=choose_option(2000, LARGE_TEST_SIZE),
        defender={"initial_cost": choose_option(0, 0, rng.uniform(0, 0.2, model_count))},
        attacker={
            "reward": choose_option(1, 1, rng.uniform(0.7, 1.5, attack_count)),
            "penalty": choose_option(0, 0.3),
            "launch_cost": choose_option(0, 0, 0.4),
            "ongoing_cost": choose_option(
                0,
                0.4,
                rng.uniform(0, 0.6, attack_count),
                rng.uniform(0, 0.6, (model_count, attack_count)),
            ),
        },
        policy={
            "baseline": f"model {rng.integers(model_count) + 1}",
            "doubt": choose_option(1.1, 1.3, 2),
        },
    ).replace(settings)


@pytest.mark.parametrize("has_r_max", [True, False])
def test_no_scenario_in_the_box_is_below_the_worst_saving(has_r_max):
    changed_count = 0
    for seed in range(40 if has_r_max else 12):
        game = draw_game(seed) if has_r_max else draw_game(seed, r_max=None)
        policy, rng = gb.fit_policy(game), np.random.default_rng(seed)
        x, baseline = (
            get_model_probabilities(game, policy),
            np.array(game.models) == game.policy.baseline,
        )
        worst_saving, doubt = policy.fitted["worst_saving_percent"], float(game.policy.doubt)
        changed_count += (x != baseline).any()
        assert worst_saving >= 0
        vertices = itertools.product([-1, 1], repeat=4)
        for r_max_factor, *cost_factors in doubt ** np.vstack(
            [*vertices, rng.uniform(-1, 1, (150, 4))]
        ):
            r_max = min(r_max_factor * float(game.r_max), 1) if has_r_max else rng.random()
            saving = 1 - compute_loss(game, x, r_max, *cost_factors) / compute_loss(
                game, baseline * 1.0, r_max, *cost_factors
            )
            assert 100 * saving >= worst_saving - 1e-3, seed
    assert changed_count >= (10 if has_r_max else 2)


def test_loss_between_box_vertices_is_avoided():
    # The attacker is deterred by "b" from a cost of 0.3, and by "a" from 0.4. Between them "a" is
    # worse.
    rates = {"accuracy": [0.99, 0.8], "robustness": [[0.6], [0.7]], "models": ["a", "b"]}
    game = gb.AACGame(
        **rates, r_max=0.6, test_size=LARGE_TEST_SIZE, policy={"baseline": "b", "doubt": 1}
    )
    game = game.replace({"attacker.ongoing_cost": 0.5})
    assert gb.fit_policy(game).choices.tolist() == ["a"]
    uncertain_game = game.replace({"policy.ranges": {"attacker.ongoing_cost": [0.1, 0.5]}})
    x = get_model_probabilities(game, gb.fit_policy(uncertain_game))
    assert compute_loss(game, np.array([1, 0]), 0.6, 0.2) < compute_loss(
        game, np.array([0, 1]), 0.6, 0.2
    )
    assert compute_loss(game, x, 0.6, 0.3001 / 0.5) <= 0.2 + 1e-9


def test_nominal_policy_is_near_the_stackelberg_utility():
    for seed in range(40):
        overrides = {"defender.initial_cost": 0, "test_size": LARGE_TEST_SIZE}
        game = draw_game(seed, **overrides, policy={"doubt": 1})
        policy, r_max = gb.fit_policy(game, margin=1e-7), float(game.r_max)
        policy_loss, optimum = (
            compute_loss(game, get_model_probabilities(game, policy), r_max),
            compute_stackelberg_utility(compute_payoffs(game, r_max)),
        )
        assert policy.fitted["guaranteed_utility"] == pytest.approx(10 - policy_loss)
        # A mixed strategy that saves less than one percentage point is not selected.
        assert policy_loss <= (10 - optimum) * (1.0001 if len(policy.actions) > 1 else 1.0102), seed


def test_deterrent_of_theorem_1_holds_on_resampled_test_sets():
    game = load_example("theorem1").replace({"policy.doubt": 1, "test_size": 10_000})
    policy = gb.fit_policy(game)
    resampled = np.random.default_rng(0).binomial(10_000, [0.035, 0.458], (5000, 2)) / 10_000
    assert (1 - resampled @ get_model_probabilities(game, policy) < 0.6).mean() >= 0.94
    assert 0.88 <= policy.fitted["guaranteed_utility"] < 0.8838


@pytest.mark.parametrize(("size", "expected"), [(1000, "current"), (100_000, "new")])
def test_gain_within_sampling_error_keeps_the_baseline(size, expected):
    rates = {"accuracy": [0.9, 0.91], "robustness": [[0.5], [0.51]], "models": ["current", "new"]}
    game = gb.AACGame(**rates, r_max=0.2, test_size=size, policy={"baseline": "current"})
    policy = gb.fit_policy(game)
    assert policy.choices.tolist() == [expected]
    key = "unsure_saving_percent" if expected == "current" else "saving_percent"
    assert policy.fitted[key] == pytest.approx(100 * 0.01 / (0.8 * 0.1 + 0.2 * 0.5))


@pytest.mark.parametrize(("r_max_range", "expected"), [([0, 1], 0.05969), ([0.01, 0.3], 0.02448)])
def test_policy_without_r_max_minimizes_the_maximum_regret(r_max_range, expected):
    settings = {
        "r_max": None,
        "test_size": LARGE_TEST_SIZE,
        "policy.ranges": {"r_max": r_max_range},
    }
    game = load_example("shafahi").replace(settings)
    policy, grid = gb.fit_policy(game), np.linspace(*r_max_range, 101)
    rates = np.array([compute_payoffs(game, r_max)[0][:, 0] for r_max in grid])
    regrets = rates.max(axis=1, keepdims=True) - rates
    assert (regrets @ get_model_probabilities(game, policy)).max() == pytest.approx(
        expected, abs=5e-6
    )
    for reported in (policy.fitted["regret"], gb.evaluate(policy, game, resamples=0).regret):
        assert reported["policy"] == pytest.approx(expected, abs=5e-6)
        assert reported["best_fixed"] == pytest.approx(regrets.max(axis=0).min())
    assert "r_max" not in policy.fitted["parameters"]


def test_policy_evaluate_and_report_state_the_regret(cli, tmp_path):
    table, policy, page = (tmp_path / name for name in ("t.csv", "p.json", "r.html"))
    table.write_text("model,clean,pgd\nplain,90,10\nrobust,70,30\n")
    # Half of each loses 0.1 at either end, and one model alone loses 0.2.
    cli("report", table, "--game", "aacg", "-o", page)
    results = cli("policy", table, "--game", "aacg", "-o", policy), cli("evaluate", policy, table)
    for text in (page.read_text(), *(" ".join(result.stdout.split()) for result in results)):
        assert "is 0.1000; that of the best single model" in text
        assert "is 0.2000" in text


def test_initial_cost_is_charged_for_each_model_in_the_support():
    for seed in range(15):
        rng = np.random.default_rng(seed)
        robustness, initial_costs = rng.random((5, 4)).round(2), rng.uniform(0, 600, 5).round()
        game = gb.AACGame(
            accuracy=[1] * 5,
            robustness=robustness,
            r_max=1,
            samples=10_000,
            test_size=LARGE_TEST_SIZE,
            defender={"initial_cost": initial_costs},
            policy={"doubt": 1},
        )

        def compute_utility(support, robustness=robustness, initial_costs=initial_costs):
            rows = np.c_[-robustness[support].T, np.ones(4)]
            total = [[1] * len(support) + [0]]
            best = -linprog([0] * len(support) + [-1], rows, np.zeros(4), total, [1]).fun
            return 10_000 * best - initial_costs[support].sum()

        subsets = (list(s) for k in range(1, 6) for s in itertools.combinations(range(5), k))
        policy, best = gb.fit_policy(game), max(map(compute_utility, subsets))
        policy_utility = 10_000 - compute_loss(game, get_model_probabilities(game, policy), 1)
        assert policy.fitted["guaranteed_utility"] == pytest.approx(policy_utility)
        assert gb.evaluate(policy, game, resamples=0).policy.defender_utility == pytest.approx(
            policy_utility
        )
        assert policy_utility == pytest.approx(best, abs=0.01 if len(policy.actions) > 1 else 100)


TRANSFER = {
    "models": ["a", "b"],
    "attacks": ["on a", "on b"],
    "accuracy": [0.9, 0.9],
    "robustness": [[0.1, 0.8], [0.8, 0.2]],
    "r_max": 0.5,
    "test_size": 10**6,
}


def test_transfer_table_caps_the_robustness_of_a_mix():
    game = gb.AACGame(**TRANSFER)
    policy, uncapped = gb.fit_policy(game), gb.fit_policy(game.replace({"transfer": False}))
    assert (policy.choices.tolist(), policy.fitted["guaranteed_utility"]) == (["b"], 0.55)
    evaluation = gb.evaluate(uncapped, game, resamples=0)
    assert evaluation.broken == ["robustness"]
    assert evaluation.policy.metrics["robustness"] == pytest.approx(
        get_model_probabilities(game, uncapped) @ [0.1, 0.2]
    )


def create_attack_function(columns, calls):
    def attack(mix):
        calls.append(mix)
        column = min(columns, key=lambda c: mix.get("a", 0) * c[0] + mix.get("b", 0) * c[1])
        return dict(zip("ab", column))

    return attack


def test_adaptive_attack_converges_to_the_value_of_the_full_game(tmp_path):
    game, calls = gb.AACGame(**TRANSFER), []
    gb.fit_policy(
        game, attack=create_attack_function([(0.1, 0.8), (0.8, 0.2), (0.2, 0.4)], calls)
    ).save(tmp_path / "p.json")
    policy = gb.Policy.load(tmp_path / "p.json")
    # The last two attacks cross at probability 1/4 on "a", where robustness is 0.35.
    assert get_model_probabilities(game, policy) == pytest.approx([0.25, 0.75])
    assert policy.fitted["guaranteed_utility"] == pytest.approx((0.9 + 0.35) / 2)
    assert [entry["mix"] for entry in policy.fitted["measured"]] == calls
    evaluation = gb.evaluate(policy, game, resamples=0)
    assert (evaluation.holds, evaluation.policy.defender_utility) == (True, pytest.approx(0.625))


def test_adaptive_attack_limit_falls_back_to_the_transfer_bound(monkeypatch):
    monkeypatch.setattr("gambit_bridge.games.aacg.policy_backend.MAX_ADAPTIVE_ATTACKS", 1)
    policy = gb.fit_policy(gb.AACGame(**TRANSFER), attack=create_attack_function([(0.15, 0.4)], []))
    assert (policy.choices.tolist(), policy.fitted["guaranteed_utility"]) == (["b"], 0.55)


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (ZeroDivisionError("no gradient"), "ZeroDivisionError: no gradient"),
        (None, "must return"),
        ([0.1, 0.2], "must return"),
        ({"a": 0.1}, "no accuracy for 'b'"),
        ({"a": 0.1, "b": 0.1, "c": 0.1}, "'c': no such model"),
        ({"a": 0.1, "b": 45}, "accuracy of 'b'"),
        ({"a": np.nan, "b": 0.1}, "accuracy of 'a'"),
        ({"a": "high", "b": 0.1}, "accuracy of 'a'"),
    ],
)
def test_attack_error_preserves_earlier_measurements(response, message):
    responses = iter([{"a": np.float32(0.25), "b": 0.375}, response])

    def attack(mix):
        if isinstance(next_response := next(responses), Exception):
            raise next_response
        return next_response

    game = gb.AACGame(**TRANSFER, attacker={"ongoing_cost": [0.02, 0.01]})
    with pytest.raises(gb.AttackError, match=message) as error:
        gb.fit_policy(game, attack=attack)
    assert [entry["accuracy"] for entry in error.value.measured] == [{"a": 0.25, "b": 0.375}]
    assert error.value.game.robustness[:, 2].tolist() == [0.25, 0.375]


def test_stress_costs_of_theorem_1_match_direct_computation():
    game = load_example("theorem1").replace({"policy.doubt": 1})
    policy = gb.fit_policy(game)
    x, costs = (
        get_model_probabilities(game, policy),
        {s["case"]: s["cost"] for s in policy.fitted["stresses"]},
    )
    assert costs["free_attacks"] == pytest.approx(compute_loss(game, x, 0.5, 0))
    assert costs["sees_draw"] == pytest.approx(x @ [1 - (0.952 + 0.035) / 2, 1 - 0.873])
    assert costs["stronger_attack"] == pytest.approx(1 - x @ [0.952 + 0.028, 0.873 + 0.3664] / 2)


def test_checks_tolerate_only_sampling_error():
    game = load_example("theorem1").replace({"policy.doubt": 1, "test_size": 10_000})
    policy, rng = gb.fit_policy(game), np.random.default_rng(0)

    def get_failed_checks(**settings):
        return gb.evaluate(policy, game.replace(settings), resamples=0).broken

    resampled = rng.binomial(10_000, [[0.035], [0.458]], (40, 2, 1)) / 10_000
    assert not any(get_failed_checks(robustness=rates) for rates in resampled)
    assert get_failed_checks(robustness=[[0.035], [0.42]]) == ["robustness", "deterrence"]
    assert get_failed_checks(robustness=[[0.035], [0.42]], test_size=100) == []
    assert get_failed_checks(accuracy=[0.952, 0.85]) == ["accuracy"]


def test_sensitivity_and_intervals_match_direct_computation():
    game = load_example("madry")
    evaluation = gb.evaluate(gb.fit_policy(game), game, resamples=1500)
    rows = {(row.parameter, row.factor): row.defender_utility for row in evaluation.sensitivity}
    assert rows == pytest.approx(
        {
            ("r_max", 0.5): 0.9 * 0.873 + 0.1 * 0.458,
            ("r_max", 2): 0.6 * 0.873 + 0.4 * 0.458,
            ("robustness", 0.9): 0.8 * 0.873 + 0.2 * 0.9 * 0.458,
            ("robustness", 0.5): 0.8 * 0.873 + 0.2 * 0.5 * 0.458,
        }
    )
    standard_error = np.sqrt((0.8**2 * 0.873 * 0.127 + 0.2**2 * 0.458 * 0.542) / 1000)
    assert evaluation.intervals.resamples == 1500
    assert np.ptp(evaluation.intervals.cost) == pytest.approx(2 * 1.96 * standard_error, rel=0.1)


def test_new_table_inherits_neither_accuracy_nor_test_size(cli, tmp_path):
    table, policy = tmp_path / "t.csv", tmp_path / "p.json"
    table.write_text("model,pgd accuracy\na,0.1\nb,0.4\n")
    settings = "--set", "data.accuracy=[0.9,0.8]", "--set", "test_size=50000", "--set", "r_max=0.5"
    cli("policy", table, "--game", "aacg", *settings, "-o", policy)
    assert "data.accuracy" in cli("evaluate", policy, table, status=2).stderr
    evaluation = cli.json("evaluate", policy, table, "--set", "data.accuracy=[0.9,0.7]")
    assert (evaluation["broken"], evaluation["parameters"]["test_size"]) == (["accuracy"], 1000)


def test_reordered_attacks_with_positional_costs_are_rejected():
    game = gb.AACGame(**TRANSFER, attacker={"ongoing_cost": [0.2, 0.1]})
    with pytest.raises(gb.InputError, match="attacks are in another order"):
        gb.evaluate(gb.fit_policy(game), game.replace({"attacks": ["on b", "on a"]}))


def test_measured_guarantee_holds_for_real_models_under_a_new_attack(monkeypatch):
    script = GAMES.parent / "scripts" / "attack_the_mix.py"
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # threads only slow its small matrices
    lines = subprocess.check_output([sys.executable, script], text=True).splitlines()[2:]
    uncapped, capped, measured = ([float(c) for c in line.split("|")[2:-1]] for line in lines)
    assert uncapped[1] - uncapped[2] > 0.1
    for _, guarantee, *utilities in (capped, measured):
        assert min(utilities) > guarantee - 0.02  # about one standard error of 600 samples
    assert measured[0] > 1
    assert measured[2] > capped[2]


def test_large_table_with_initial_costs_is_fitted_within_the_timeout():
    rng = np.random.default_rng(0)
    rates = {"accuracy": [0.9] * 40, "robustness": rng.uniform(0.2, 0.8, (40, 120)).round(3)}
    game = gb.AACGame(**rates, r_max=0.5, samples=10_000, test_size=LARGE_TEST_SIZE)
    zero_cost_policy = gb.fit_policy(game)
    costly_game = game.replace({"defender.initial_cost": 30})
    policy = gb.fit_policy(costly_game, timeout=20)
    policy_loss = compute_loss(costly_game, get_model_probabilities(game, policy), 0.5)
    assert policy.fitted["guaranteed_utility"] == pytest.approx(10_000 - policy_loss)
    assert policy_loss < compute_loss(
        costly_game, get_model_probabilities(game, zero_cost_policy), 0.5
    )
    assert 1 < len(policy.actions) < len(zero_cost_policy.actions)


def test_nominal_policy_of_a_non_zero_sum_game_matches_the_commitment():
    game = gb.AACGame(
        accuracy=[0.939, 0.869, 0.899],
        robustness=[[0.34, 0.163, 0.357], [0.678, 0.469, 0.606], [0.443, 0.561, 0.403]],
        attacker={"ongoing_cost": [0.69, 0.23, 0.49], "reward": [1.65, 0.81, 1.18]},
        r_max=0.3,
        test_size=LARGE_TEST_SIZE,
        policy={"doubt": 1},
    )
    optimum = float(gb.solve(game, "stackelberg").equilibria[0].defender.utility)
    assert gb.fit_policy(game).fitted["guaranteed_utility"] == pytest.approx(optimum, abs=1e-4)


def test_insignificant_saving_is_reported_when_worst_saving_is_zero():
    settings = {"baseline": "model 2", "ranges": {"r_max": [0, 0.5]}}
    game = gb.AACGame(accuracy=[0.9, 0.9], robustness=[[0.51], [0.5]], r_max=0.3, policy=settings)
    fitted = gb.fit_policy(game).fitted
    assert fitted["saving_percent"] == 0
    assert fitted["unsure_saving_percent"] == pytest.approx(100 * 0.003 / 0.22)
