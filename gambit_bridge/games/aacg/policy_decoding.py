"""A stored policy over models, mapped onto another table, with its drift tests."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from gambit_bridge.core.attacker_types import scale_attacker_parameter
from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.rational import ONE, Number, parse_number
from gambit_bridge.core.strategy import Mix
from gambit_bridge.games.aacg.cost_model import ATTACKER_COST_KEYS, AACGCostModel
from gambit_bridge.games.aacg.game import AACGame, stack_rates
from gambit_bridge.games.aacg.policy_backend import (
    TABLE_ATTRIBUTES,
    RegretEvaluator,
    append_measured_attacks,
    prepare_aacg_game,
)
from gambit_bridge.io.serialization import to_json_value
from gambit_bridge.policy.migration import MigratedFit
from gambit_bridge.policy.policy import Policy
from gambit_bridge.robust.policy_decoding import (
    DecodedPolicy,
    Perturbation,
    Promise,
    decode_named_actions,
    decode_policy,
    get_policy_margin,
)
from gambit_bridge.robust.statistics import (
    DRIFT_ALPHA,
    Resampler,
    compute_standard_error,
    compute_z_score,
)

_DEFAULT_TEST_SIZE = 1000  # assumed for a policy that does not record its test_size
_MAX_BINOMIAL_TRIALS = 2**62  # NumPy's sampler takes a 64-bit integer


@decode_policy.register
def _decode_policy(game: AACGame, policy: Policy, deadline: Deadline) -> DecodedPolicy[AACGame]:
    strategy, baseline, best_fixed = decode_named_actions(game, policy)
    _validate_list_order(game, policy)
    fitted, fit, source_game = policy.fitted, MigratedFit(policy.fitted), game
    if table := fitted.get("table"):
        transfer = table["capped"] or (game.transfer and "measured" not in fitted)
        game = append_measured_attacks(game, fitted.get("measured", []), transfer)
    margin, regret = get_policy_margin(policy), None
    if game.r_max is None:
        low, high = r_max_range = _get_r_max_range(game, fit)
        game = game.replace({"r_max": high})
        if low != high and not game.attackers:
            ranges = fit.explicit_ranges | {"r_max": r_max_range}
            settings = {"doubt": fit.uncertainty["doubt"], "ranges": ranges}
            regret_game = prepare_aacg_game(game.replace({"r_max": None, "policy": settings}))
            evaluator = RegretEvaluator(AACGCostModel(regret_game, margin), deadline)
            regret = evaluator.build_record(strategy, evaluator.find_minimax_model())
    model = AACGCostModel(game, margin)
    return DecodedPolicy(
        model,
        strategy,
        baseline,
        best_fixed,
        parameters={"r_max": game.r_max} | source_game.parameters(),
        name_attack=_get_attack_name,
        drift_tests=list(_run_drift_tests(model, strategy, fit)),
        is_in_sample=table is not None
        and table["fingerprint"] == source_game.compute_fingerprint(TABLE_ATTRIBUTES),
        perturbations=list(_generate_perturbations(game)),
        create_resampler=lambda: _create_resampler(model, strategy, baseline),
        regret=regret,
    )


def _get_r_max_range(game: AACGame, fit: MigratedFit) -> tuple[Number, Number]:
    """Return the range of r_max in `game`, or else the value or the range at fitting."""
    if "r_max" in game.policy.ranges:
        return game.policy.ranges["r_max"]
    if (r_max := fit.stored["parameters"].get("r_max")) is not None:
        return r_max, r_max
    return fit.uncertainty["ranges"].get("r_max", (0, 1))


def _validate_list_order(game: AACGame, policy: Policy) -> None:
    """Refuse a list of costs from `policy` if `game` has its models or attacks in another order."""
    fitted, attacks = policy.fitted, list(game.attacks)
    actions = [*policy.actions, policy.baseline, fitted["best_fixed"]]
    fitted_attacks = fitted["table"]["attacks"] if "table" in fitted else attacks
    is_reordered = {
        "models": any(game.models.index(item["model"]) != item.get("index") for item in actions),
        "attacks": fitted_attacks != attacks and set(fitted_attacks) == set(attacks),
    }
    for key, values in game.parameters().items():
        is_positional = isinstance(values, np.ndarray) and key not in game.provenance.settings
        if not is_positional or to_json_value(values) != fitted["parameters"].get(key):
            continue
        for axis in (
            ["models"] if key.startswith("defender") else list(is_reordered)[-values.ndim :]
        ):
            if is_reordered[axis] and len(set(values.flat)) > 1:
                raise InputError(
                    f"the {axis} are in another order than the policy's list; set {key}"
                )


def _get_attack_name(game: AACGame, attack: int) -> str:
    """Return the name of a column of `PayoffTable`, which has an extra one if `game.transfer`."""
    if game.transfer and attack == len(game.attacks):
        return "an attack on the mix"
    return game.get_label(1, min(attack, len(game.attacks)))


def _run_drift_tests(model: AACGCostModel, strategy: Mix, fit: MigratedFit) -> Iterator[Promise]:
    """Yield one-sided tests of the accuracy, robustness and deterrence that `fit` records."""
    expected, observed = fit.metrics, model.compute_metrics(strategy, is_robust=False)
    if fit.is_robustness_from_asr:
        observed["robustness"] = 1 - (observed["asr"] or 0)
    fitted_size = fit.stored["parameters"].get("test_size", _DEFAULT_TEST_SIZE)
    sizes = np.array([float(parse_number(fitted_size, "test_size")), model.game.test_size])
    z_score = compute_z_score(DRIFT_ALPHA)
    for name in ("accuracy", "robustness"):
        if (reference := expected.get(name)) is not None and (rate := observed[name]) is not None:
            errors = compute_standard_error(np.clip([reference, rate], 0, 1), sizes)
            passes = rate >= reference - z_score * np.linalg.norm(errors)
            yield Promise(name, reference, rate, bool(passes))
    if expected.get("attack_probability") == 0:
        tables = model.mix_tables(strategy)
        payoffs = np.hstack([table.compute_attacker_payoffs({})[0, :-1] for table in tables])
        errors = np.hstack([table.compute_payoff_errors({})[0, :-1] for table in tables])
        yield Promise("deterrence", 0, float(payoffs.max()), all(payoffs <= z_score * errors))


def _create_resampler(model: AACGCostModel, strategy: Mix, baseline: Mix) -> Resampler:
    """Return a parametric bootstrap, which redraws each rate independently before the response."""
    rates, models = stack_rates(model.game), strategy.merge_supports(baseline)
    trial_count = min(model.game.test_size, _MAX_BINOMIAL_TRIALS)

    def resample_costs(rng: np.random.Generator) -> list[float]:
        redrawn_rates = rates.copy()
        redrawn_rates[models] = rng.binomial(trial_count, rates[models]) / trial_count
        redrawn = replace(model, rates=redrawn_rates)
        return [
            redrawn.compute_strategy_costs(mix, [{}], is_robust=False)[0]
            for mix in (strategy, baseline)
        ]

    return Resampler("redrawn", resample_costs)


def _generate_perturbations(game: AACGame) -> Iterator[Perturbation]:
    """Yield changes of r_max, of the attacker's parameters that matter, and of the robustness."""
    r_max, factors = game.required_r_max, (ONE / 2, 2 * ONE)
    for factor in factors:
        if (scaled := min(factor * r_max, ONE)) != r_max:
            yield Perturbation("r_max", float(scaled / r_max), {"r_max": scaled})
    type_parameters = [type_game.parameters() for type_game in game.type_games]
    keys = [key for key in ATTACKER_COST_KEYS if any(np.any(item[key]) for item in type_parameters)]
    if keys or isinstance(game.attacker.reward, np.ndarray):
        keys.append("attacker.reward")
    for key, factor in product(keys, factors):
        yield Perturbation(key, float(factor), scale_attacker_parameter(game, key, factor))
    for factor in (0.9, 0.5):
        yield Perturbation("robustness", factor, {"robustness": game.float_robustness * factor})
