"""The formatter for each kind of game and policy. Each is imported when it is first needed."""

from collections.abc import Mapping
from typing import Any

from gambit_bridge.core.game import Game
from gambit_bridge.policy.policy import Policy
lazy from gambit_bridge.games.roc.game import ROCGame
lazy from gambit_bridge.reports.aacg import AACGFormatter, AACGPolicyFormatter
lazy from gambit_bridge.reports.game_text import GameFormatter
lazy from gambit_bridge.reports.measured import MeasuredFormatter, MeasuredPolicyFormatter
lazy from gambit_bridge.reports.policy_text import PolicyFormatter
lazy from gambit_bridge.reports.roc import ROCFormatter, ROCPolicyFormatter


def create_game_formatter(game: Game) -> GameFormatter[Any]:
    """Return the formatter for the equilibria of `game`."""
    if game.kind == "roc":
        return ROCFormatter() if isinstance(game, ROCGame) else MeasuredFormatter()
    return AACGFormatter() if game.kind == "aacg" else GameFormatter()


def create_policy_formatter(
    policy: Policy, parameters: Mapping[str, object] | None = None
) -> PolicyFormatter:
    """Return the formatter for `policy`. `parameters` are as for `PolicyFormatter`."""
    if policy.game == "roc":
        is_measured = "detectors" in policy.fitted
        return (MeasuredPolicyFormatter if is_measured else ROCPolicyFormatter)(policy, parameters)
    return (AACGPolicyFormatter if policy.game == "aacg" else PolicyFormatter)(policy, parameters)
