"""The Nash equilibria of the classification game from its parametric path, and their metrics."""

from contextlib import suppress

import numpy as np

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.errors import InputError
from gambit_bridge.core.rational import Number, to_floats
from gambit_bridge.core.result import Candidates
from gambit_bridge.core.strategy import Mix, Profile
from gambit_bridge.equilibrium.solver import Solver, register_solver
from gambit_bridge.games.aacg.game import AACGame
from gambit_bridge.games.aacg.path_following import (
    OptimalFace,
    PathSegment,
    trace_equilibrium_path,
    trace_full_path,
)
from gambit_bridge.solvers.polytopes import ENUMERATION_ERRORS, VertexEnumerator
from gambit_bridge.solvers.presolve import expand_equivalent_actions, presolve_by_dominance


def compute_aacg_metrics(
    game: AACGame, defender_strategy: Mix, attacker_strategy: Mix
) -> dict[str, float | None]:
    """Return the rates and per-sample payoffs of a profile; None where they need an attack."""
    models = defender_strategy.to_floats()
    attacks = game.drop_no_attack(attacker_strategy).to_floats()
    attack_probability = float(1 - attacker_strategy.probabilities[len(attacks.actions) :].sum())
    rho = float(game.required_r_max) * attack_probability
    accuracy = models.probabilities @ to_floats(game.accuracy[models.actions])
    support_table = game.float_robustness[models.actions[:, None], attacks.actions]
    robustness = models.probabilities @ support_table
    mean_robustness = robustness @ attacks.probabilities / (attack_probability or 1)
    clean_payoff = float(defender_strategy.compute_expectation(game.clean_payoffs))
    spread, penalty = float(game.payoff_spreads[0]), float(game.adversarial_penalty)
    defender_payoff = (1 - rho) * clean_payoff + rho * (spread * mean_robustness - penalty)
    if isinstance(ongoing_cost := game.defender.ongoing_cost, np.ndarray):
        ongoing_cost = defender_strategy.compute_expectation(ongoing_cost)
    attack_payoffs = to_floats(game.compute_attack_payoffs(robustness, attacks.actions, models))
    attacker_payoff = float(attack_payoffs @ attacks.probabilities / (attack_probability or 1))
    return {
        "attack_probability": attack_probability,
        "attacked_share": rho,
        "accuracy": float(accuracy),
        "ccr": float((1 - rho) * accuracy + rho * mean_robustness),
        "asr": float(1 - mean_robustness) if attack_probability else None,
        "defender_payoff_per_sample": float(defender_payoff - float(ongoing_cost)),
        "attacker_payoff_per_sample": attacker_payoff if attack_probability else None,
    }


def solve_aacg_nash(game: AACGame, deadline: Deadline, use_rationals: bool = True) -> Candidates:
    """Return all equilibria of `game` or, if degeneracy makes them too many, one per face.

    A solution of the path at ρ is an equilibrium if attacking is unprofitable and ρ = 0, if it is
    profitable and ρ = r_max, or if it breaks even. Unless `use_rationals`, the attacker's
    probabilities may be floats.
    """
    r_max, no_attack_index = game.required_r_max, len(game.attacks)
    if r_max == 0 or 0 in game.payoff_spreads:  # a player is indifferent, so the path is undefined
        return Candidates(unsolved_subgame=presolve_by_dominance(game, deadline))
    break_even_payoff = game.attacker.launch_cost / (game.samples * r_max)
    path = trace_equilibrium_path(game, break_even_payoff, deadline)
    profiles: list[Profile] = []
    interior_strategies: list[Mix] = []  # the attacker breaks even along their whole segment
    is_nondegenerate = True

    def add_profile(strategy: Mix, segment: PathSegment, rho: Number) -> None:
        response = segment.build_attacker_strategy(rho, r_max, no_attack_index, use_rationals)
        profiles.append((strategy, response))
        if (interior := segment.interior_face).contains_payoff(break_even_payoff):
            interior_strategies.append(_interpolate_strategy(game, interior, break_even_payoff))

    if (face := path.initial_face) and face.min_payoff_vertex.attacker_payoff <= break_even_payoff:
        profiles.append((face.min_payoff_vertex.strategy, Mix.pure(no_attack_index)))
        is_nondegenerate = face.is_nondegenerate
    for segment in path.find_break_even_segments(break_even_payoff):
        if segment.end < r_max and (face := segment.end_face):
            low, high = (vertex.attacker_payoff for vertex in face.vertices)
            is_nondegenerate &= face.is_nondegenerate and low < break_even_payoff < high
            add_profile(_interpolate_strategy(game, face, break_even_payoff), segment, segment.end)
    if last := path.find_segment(r_max):
        face = last.end_face if last.end == r_max and last.end_face else last.interior_face
        vertex = face.max_payoff_vertex
        if vertex.attacker_payoff >= break_even_payoff:
            is_strict = face is last.interior_face and vertex.attacker_payoff > break_even_payoff
            is_nondegenerate &= face.is_nondegenerate and is_strict
            add_profile(vertex.strategy, last, r_max)

    if not is_nondegenerate and not use_rationals:
        return solve_aacg_nash(game, deadline)
    if not is_nondegenerate:
        with suppress(*ENUMERATION_ERRORS):
            # Equilibria with the same ρ are interchangeable.
            enumerator = VertexEnumerator(game, game.list_actions(), deadline)
            for defender_strategy, attacker_strategy in profiles:
                enumerator.enumerate_vertices(0, attacker_strategy)
                enumerator.enumerate_vertices(1, defender_strategy)
            for defender_strategy in interior_strategies:
                enumerator.enumerate_vertices(1, defender_strategy)
            return Candidates(enumerator.list_equilibria(), complete=True)
    expanded, is_complete = expand_equivalent_actions(profiles, path.models, path.attacks)
    return Candidates(expanded, complete=is_nondegenerate and is_complete)


def _interpolate_strategy(game: AACGame, face: OptimalFace, attacker_payoff: Number) -> Mix:
    """Return the strategy on `face` against which the best attack has `attacker_payoff`."""
    low, high = (vertex.attacker_payoff for vertex in face.vertices)
    weight = (attacker_payoff - low) / ((high - low) or 1)
    first, second = (vertex.strategy.dense(len(game.models)) for vertex in face.vertices)
    return Mix.from_dense(first + weight * (second - first))


def find_nash_breakpoints(game: AACGame, deadline: Deadline) -> tuple[list[Number], bool]:
    """Return the r_max in (0, 1) at which the equilibria may change, and whether that is all."""
    if key := game.non_zero_sum_key:
        raise InputError(
            f"regimes cannot follow the Nash equilibria when {key} differs by "
            f"{'attack' if key == 'attacker.reward' else 'model'}. "
            "Use --concept stackelberg, or sweep --vary r_max=0:1:101"
        )
    launch_cost = game.attacker.launch_cost / game.samples
    defender_spread, attacker_spread = game.payoff_spreads
    if not defender_spread or not attacker_spread:
        has_attack_cost = launch_cost or np.all(game.attacker.ongoing_cost > 0)
        only_model_costs_matter = not (defender_spread or game.defender.penalty or launch_cost)
        if (not attacker_spread and has_attack_cost) or only_model_costs_matter:
            return [], True
        raise InputError(
            "regimes needs a reward or a penalty on both sides: a player whose reward and penalty "
            "on an attacked sample are both 0 is indifferent. Use solve or sweep"
        )
    path = trace_full_path(game, deadline)
    breakpoints = {segment.end for segment in path.segments}
    faces = path.faces if launch_cost else []  # the break-even payoff then falls as r_max grows
    payoffs = {vertex.attacker_payoff for face in faces for vertex in face.vertices}
    # A degenerate face has further vertices, of which only the pure ones are known.
    tied_models = {*face.models for face in faces if not face.is_segment}
    payoffs |= {game.compute_attack_payoffs(game.robustness[model]).max() for model in tied_models}
    breakpoints |= {launch_cost / payoff for payoff in payoffs if payoff > 0}
    return sorted(p for p in breakpoints if 0 < p < 1), all(face.is_segment for face in faces)


class AACGSolver(Solver[AACGame]):
    compute_metrics = staticmethod(compute_aacg_metrics)
    solve_nash = staticmethod(solve_aacg_nash)

    def has_direct_method(self, game: AACGame, concept: str) -> bool:
        return concept == "nash" and not game.non_zero_sum_key


register_solver(AACGame, AACGSolver())
