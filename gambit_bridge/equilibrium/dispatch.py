"""Solving a game: the choice of method, and the double oracle that runs Gambit on subgames."""

from contextlib import suppress

import numpy as np

from gambit_bridge.core.deadline import NO_DEADLINE, Deadline, report_stage, use_deadline
from gambit_bridge.core.errors import InputError, TimeLimitError
from gambit_bridge.core.game import Game, Subgame, require_single_attacker, validate_game
from gambit_bridge.core.rational import Number, format_exact, mpq
from gambit_bridge.core.result import Candidates, Commitment, Result
from gambit_bridge.core.strategy import Equilibrium, Mix, Profile
from gambit_bridge.core.validation import (
    parse_choice,
    parse_probability,
    parse_vector,
    validate_sequence,
)
from gambit_bridge.equilibrium.solver import Solver, create_solver
from gambit_bridge.equilibrium.verification import (
    REGRET_TOLERANCE,
    compute_expected_pure_utilities,
    compute_pessimistic_response,
    compute_regret_tolerance,
    compute_regrets,
    verify_nash_profiles,
    verify_profile,
)
from gambit_bridge.solvers.bayesian_nash import (
    enumerate_bayesian_equilibria,
    estimate_bayesian_seconds,
    solve_sequence_form,
)
from gambit_bridge.solvers.bayesian_stackelberg import solve_bayesian_stackelberg
from gambit_bridge.solvers.nash import (
    MAX_SCREENED_CELLS,
    NashProblem,
    create_quick_problem,
    enumerate_if_feasible,
)
from gambit_bridge.solvers.presolve import presolve_by_dominance
from gambit_bridge.solvers.robust_stackelberg import (
    compute_worst_case_utility,
)

CONCEPTS = ("nash", "stackelberg")
METHODS = {
    "nash": ("auto", "enummixed", "lcp", "direct"),
    "stackelberg": ("auto", "direct", "lp", "milp"),
}
_TREE_SECONDS = 20  # without a timeout; Gambit may not finish on a large tree
# The maximum estimate and the timeout, in seconds, of an enumeration with attacker types.
_BAYESIAN_ENUMERATION_LIMITS = 1.0, 10.0


def solve(
    game: Game,
    concept: str = "nash",
    method: str = "auto",
    timeout: float | None = None,
    *,
    margin: object = None,
) -> Result:
    """Find a game's Nash equilibria, or the defender's best public commitment.

    Parameters
    ----------
    game : Game
    concept : {"nash", "stackelberg"}
    method : {"auto", "enummixed", "lcp", "direct", "lp", "milp"}
        For Nash, ``"auto"`` sends a small game to Gambit's enumeration, and a larger one to its
        class's direct method or, failing that, to Lemke-Howson. ``"lp"`` and ``"milp"`` are for
        Stackelberg.
    timeout : float, optional
        In seconds.
    margin : number, optional
        For Stackelberg: count as a best response every attack within this fraction of the
        attacker's payoff range of the best one.

    Returns
    -------
    Result

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.AACGame(accuracy=[0.952, 0.873], robustness=[[0.035], [0.458]], r_max=0.2)
    >>> gb.solve(game).equilibria[0].defender.actions
    array([1])
    """
    validate_game(game)
    concept, method, margin = parse_solve_options(concept, method, margin)
    report_stage("Solving")
    with use_deadline(timeout) as deadline:
        if concept == "stackelberg":
            method, candidate = find_commitment(game, method, margin, deadline)
            equilibrium = verify_commitment(game, *candidate.profile, margin=margin)
            is_optimal = candidate.is_optimal and game.exact
            return Result(game, concept, method, False, (equilibrium,), margin, is_optimal)
        method, candidates = find_equilibria(game, method, deadline)
    equilibria = verify_nash_profiles(game, candidates.profiles, deadline)
    complete = candidates.complete and len(equilibria) == len(candidates.profiles)
    if len(equilibria) > 1:  # the key is costly
        # The solver's plain rationals compare far faster than those that a result holds.
        keys = {
            equilibrium: (mpq(equilibrium.defender.utility), *(mix.to_key() for mix in profile))
            for equilibrium, profile in zip(equilibria, candidates.profiles)
        }
        equilibria.sort(key=keys.__getitem__)
    return Result(game, concept, method, complete, tuple(equilibria))


def parse_solve_options(
    concept: str, method: str, margin: object
) -> tuple[str, str, Number | None]:
    """Return the validated arguments of `solve`. A margin of zero becomes None."""
    concept = parse_choice(concept, "concept", CONCEPTS)
    method = parse_choice(method, f"the method for {concept}", METHODS[concept])
    if margin is not None and concept == "nash":
        raise InputError("a margin needs the stackelberg concept")
    return concept, method, None if margin is None else parse_probability(margin, "margin") or None


def presolve_game(game: Game, deadline: Deadline = NO_DEADLINE) -> Subgame:
    """Return the actions that survive strict dominance, which keeps every Nash equilibrium."""
    if len(game.attackers) > 1:
        return presolve_by_dominance(game, deadline)
    return create_solver(game).presolve(game.type_games[0], deadline)


def find_equilibria(game: Game, method: str, deadline: Deadline) -> tuple[str, Candidates]:
    """Return the method that ran, and its unverified Nash equilibria."""
    if len(game.attackers) > 1:
        return _find_bayesian_equilibria(game, method, deadline)
    solver, (game,) = create_solver(game), game.type_games
    has_direct_method = solver.has_direct_method(game, "nash")
    if method in ("enummixed", "lcp"):
        return method, NashProblem(game, presolve_game(game, deadline), deadline).solve(
            method, deadline
        )
    if method == "direct" and not has_direct_method:
        raise InputError("this game has no direct method; use auto, enummixed or lcp")
    candidates = Candidates()
    # On a large matrix, presolve alone would take longer than Gambit is allowed to.
    presolves_quickly = (
        solver.presolves_quickly or game.shape[0] * game.shape[1] <= MAX_SCREENED_CELLS
    )
    if method == "auto" and game.exact and (presolves_quickly or not has_direct_method):
        subgame = presolve_game(game, deadline)
        if problem := create_quick_problem(game, subgame):
            return "enummixed", problem.solve("enummixed", deadline)
        candidates = Candidates(unsolved_subgame=subgame)
    if has_direct_method:
        candidates = solver.solve_nash(game, deadline)
    if enumerated := enumerate_if_feasible(game, candidates, deadline):
        return "direct" if candidates.profiles else "enummixed", enumerated
    if candidates.profiles:
        return "direct", candidates
    subgame = candidates.unsolved_subgame or presolve_game(game, deadline)
    return "lcp", NashProblem(game, subgame, deadline).solve("lcp", deadline)


def needs_general_methods(game: Game) -> bool:
    """Return whether `game` has several attacker types, and no direct method for them."""
    return len(game.attackers) > 1 and create_solver(game).create_bayesian_solver(game) is None


def _find_bayesian_equilibria(
    game: Game, method: str, deadline: Deadline
) -> tuple[str, Candidates]:
    """Return `find_equilibria` for several types.

    A direct method runs first. If its list is incomplete, Gambit enumerates a small game.
    """
    direct_solver = (
        create_solver(game).create_bayesian_solver(game) if method in ("auto", "direct") else None
    )
    if method == "direct" and not direct_solver:
        raise InputError("these attacker types have no direct method; use auto, enummixed or lcp")
    candidates = direct_solver.solve_nash(deadline) if direct_solver else Candidates()
    is_small = game.shape[0] * game.shape[1] <= MAX_SCREENED_CELLS
    if method in ("enummixed", "lcp"):
        solve_subgame = (
            enumerate_bayesian_equilibria if method == "enummixed" else solve_sequence_form
        )
        return method, solve_subgame(game, presolve_game(game, deadline), deadline)
    if method == "auto" and game.exact and is_small and not candidates.complete:
        max_estimate, max_seconds = _BAYESIAN_ENUMERATION_LIMITS
        if estimate_bayesian_seconds(subgame := presolve_game(game, deadline)) <= max_estimate:
            with suppress(TimeLimitError):
                return "enummixed", enumerate_bayesian_equilibria(
                    game, subgame, deadline.halve(max_seconds)
                )
    if direct_solver:
        return "direct", candidates
    if deadline.seconds < np.inf:
        return "lcp", Candidates([solve_from_best_pure(game, deadline)])
    with suppress(TimeLimitError):
        return "lcp", Candidates([solve_from_best_pure(game, Deadline(_TREE_SECONDS))])
    raise TimeLimitError(
        f"Gambit found no equilibrium for these attacker types in {_TREE_SECONDS} s. Give the game "
        "fewer actions (--points 12 for one detector without data.attack), or more time with "
        "--timeout"
    )


def solve_from_best_pure(game: Game, deadline: Deadline) -> Profile:
    """Return an equilibrium by the double oracle, starting from the best pure commitment."""
    start = Mix.pure(int(compute_expected_pure_utilities(game).argmax()), game.exact)
    return run_double_oracle(game, compute_pessimistic_response(game, start)[1], deadline)


def run_double_oracle(game: Game, profile: Profile, deadline: Deadline) -> Profile:
    """Return `profile` if it is an equilibrium, and otherwise one from Gambit.

    Gambit gets the profile's support, to which each round adds every player's best response.
    """
    subgame = tuple(mix.actions for mix in profile)
    while True:
        if not game.exact or profile[0].probabilities.dtype == object:
            evaluations = compute_regrets(game, profile)
            if all(
                regret <= compute_regret_tolerance(game.resolve_agent(agent_index)[0], payoffs)
                for agent_index, (payoffs, _, regret) in enumerate(evaluations)
            ):
                return profile
            subgame = tuple(
                np.union1d(actions, payoffs.argmax())
                for actions, (payoffs, _, _) in zip(subgame, evaluations)
            )
        if game.attackers:
            profile = solve_sequence_form(game, subgame, deadline).profiles[0]
        else:
            profile = NashProblem(game, subgame).solve("lcp", deadline).profiles[0]


def find_commitment(
    game: Game, method: str, margin: Number | None, deadline: Deadline
) -> tuple[str, Commitment]:
    """Return the method that ran, and its commitment. The searches at a margin prove nothing."""
    if len(game.attackers) > 1 or method == "milp":
        return _find_bayesian_commitment(game, method, margin, deadline)
    method, profile = _find_single_commitment(game.type_games[0], method, margin, deadline)
    return method, Commitment(profile, is_optimal=not margin)


def verify_commitment(
    game: Game, defender_strategy: Mix, *attacker_strategies: Mix, margin: Number | None = None
) -> Equilibrium:
    """Return the verified commitment with its guarantees.

    Without `attacker_strategies`, each type breaks ties pessimistically.
    """
    worst_utility, pessimistic_profile = compute_pessimistic_response(game, defender_strategy)
    extras = {"worst_tie_break_utility": worst_utility}
    if margin:
        extras["guaranteed_utility"], _ = compute_worst_case_utility(
            game, defender_strategy, margin
        )
    return verify_profile(
        game,
        (defender_strategy, *attacker_strategies) if attacker_strategies else pessimistic_profile,
        is_commitment=True,
        extras=extras,
    )


def _find_single_commitment(
    game: Game, method: str, margin: Number | None, deadline: Deadline
) -> tuple[str, Profile]:
    """Return the method and the profile, which with a `margin` has only the defender's strategy."""
    solver = create_solver(game)
    if method != "lp" and solver.has_direct_method(game, "stackelberg"):
        method = "direct"
    elif method == "direct":
        raise InputError("this game has no direct Stackelberg method; use auto or lp")
    else:
        method, solver = "lp", Solver()
    if margin:
        return method, (solver.solve_at_margin(game, margin, deadline),)
    return method, solver.solve_stackelberg(game, deadline)


def _find_bayesian_commitment(
    game: Game, method: str, margin: Number | None, deadline: Deadline
) -> tuple[str, Commitment]:
    """Return `find_commitment` for several types. With a `margin`, it is the best of a few."""
    if method == "lp":
        raise InputError("the method lp is for one attacker; use auto or milp for attacker types")
    solver = create_solver(game)
    direct_solver = solver.create_bayesian_solver(game) if method in ("auto", "direct") else None
    candidate = direct_solver.solve_stackelberg(deadline) if direct_solver else None
    if method == "direct" and not candidate:
        raise InputError("these attacker types have no direct Stackelberg method; use auto or milp")
    method = "direct" if candidate else "milp"
    candidate = candidate or solve_bayesian_stackelberg(game, deadline)
    if not margin:
        return method, candidate
    strategies = [
        Mix.pure(int(compute_expected_pure_utilities(game).argmax()), game.exact),
        solver.induce_responses(game, candidate.profile, margin, deadline),
        *(
            _find_single_commitment(type_game, "auto", margin, deadline)[1][0]
            for type_game in game.type_games
        ),
    ]
    best_strategy = max(
        filter(None, strategies), key=lambda mix: compute_worst_case_utility(game, mix, margin)[0]
    )
    return method, Commitment((best_strategy,), is_optimal=False)


def best_responses(game: Game, *, defender: object = None, attacker: object = None) -> list[int]:
    """Return the other player's best responses to one player's mixed strategy.

    Parameters
    ----------
    game : Game
        With one attacker.
    defender, attacker : Mix or list of numbers, optional
        Give one of the two: a probability for each of that player's actions.

    Returns
    -------
    list of int
        The actions that tie for best, counted from 0.

    Examples
    --------
    >>> import gambit_bridge as gb
    >>> game = gb.BimatrixGame(defender=[[2, 0], [0, 1]], attacker=[[0, 1], [1, 0]])
    >>> gb.best_responses(game, defender=[1, 0]), gb.best_responses(game, attacker=["1/3", "2/3"])
    ([1], [0, 1])
    """
    if (defender is None) == (attacker is None):
        raise InputError("give the mix of the defender or of the attacker")
    validate_game(game)
    hint = "; call it on one type's game, game.attackers[k].game"
    game = require_single_attacker(game, "best_responses", hint)
    player, name = (0, "defender") if attacker is None else (1, "attacker")
    if isinstance(raw_strategy := (defender, attacker)[player], Mix):
        raw_strategy = raw_strategy.dense(game.shape[player])
    probabilities = parse_vector(
        validate_sequence(raw_strategy, name, game.shape[player], "action"),
        name,
        is_probability=True,
        use_rationals=game.exact,
    )
    if abs(probabilities.sum() - 1) > REGRET_TOLERANCE:
        raise InputError(
            f"{name}'s probabilities sum to {format_exact(probabilities.sum())}, not 1"
        )
    payoffs = game.compute_payoffs(1 - player, Mix.from_dense(probabilities / probabilities.sum()))
    return np.flatnonzero(
        payoffs >= payoffs.max() - compute_regret_tolerance(game, payoffs)
    ).tolist()
