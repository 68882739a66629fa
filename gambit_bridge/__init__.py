"""Game theory for classifiers that face an adversary, solved with Gambit."""

from importlib.util import find_spec

# Each name is imported on first use, so that --help is instant and a policy runs without solvers.
lazy from gambit_bridge.core.answer import Answer
lazy from gambit_bridge.core.attacker_types import AttackerType
lazy from gambit_bridge.core.errors import (
    AttackError,
    BridgeError,
    InputError,
    SolverError,
    TimeLimitError,
)
lazy from gambit_bridge.core.game import Game
lazy from gambit_bridge.core.result import Result
lazy from gambit_bridge.core.strategy import Equilibrium, Mix, Play
lazy from gambit_bridge.equilibrium.comparison import Comparison, compare
lazy from gambit_bridge.equilibrium.dispatch import best_responses, solve
lazy from gambit_bridge.equilibrium.export import Export, export, to_gambit
lazy from gambit_bridge.equilibrium.profile_check import Check, check
lazy from gambit_bridge.estimator import RandomizedThresholdClassifier
lazy from gambit_bridge.games.aacg.game import AACGame
lazy from gambit_bridge.games.aacg.regimes import Regime, Regimes, regimes
lazy from gambit_bridge.games.aacg.theory import Crossing, crossings
lazy from gambit_bridge.games.bimatrix import BimatrixGame
lazy from gambit_bridge.games.measured.game import MeasuredGame
lazy from gambit_bridge.games.roc.discretization import Discretization, Pairs, discretize, pairs
lazy from gambit_bridge.games.roc.game import ROCGame
lazy from gambit_bridge.policy.policy import Policy
lazy from gambit_bridge.readers.game_file import load, starter
lazy from gambit_bridge.reports.html_report import report
lazy from gambit_bridge.reports.progress import show_progress
lazy from gambit_bridge.robust.evaluation import Evaluation, Watch, evaluate
lazy from gambit_bridge.robust.policy_decoding import Promise
lazy from gambit_bridge.robust.selection import fit_policy
lazy from gambit_bridge.sweeps.batch import Batch, solve_files
lazy from gambit_bridge.sweeps.sweep import SweepTable, sweep

__version__ = "0.3.0"
__all__ = [
    "AACGame",
    "Answer",
    "AttackError",
    "AttackerType",
    "Batch",
    "BimatrixGame",
    "BridgeError",
    "Check",
    "Comparison",
    "Crossing",
    "Discretization",
    "Equilibrium",
    "Evaluation",
    "Export",
    "Game",
    "InputError",
    "MeasuredGame",
    "Mix",
    "Pairs",
    "Play",
    "Policy",
    "Promise",
    "ROCGame",
    "RandomizedThresholdClassifier",
    "Regime",
    "Regimes",
    "Result",
    "SolverError",
    "SweepTable",
    "TimeLimitError",
    "Watch",
    "best_responses",
    "check",
    "compare",
    "crossings",
    "discretize",
    "evaluate",
    "export",
    "fit_policy",
    "load",
    "pairs",
    "regimes",
    "report",
    "show_progress",
    "solve",
    "solve_files",
    "starter",
    "sweep",
    "to_gambit",
]

if not find_spec("sklearn"):  # or `import *` and help() would ask for that extra
    __all__.remove("RandomizedThresholdClassifier")


def __dir__() -> list[str]:
    return __all__
