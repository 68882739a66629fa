"""ROC games with an evasion matrix: measured attack kinds, several detectors, or both."""

# Importing these registers their functions for the game class.
from gambit_bridge.games.measured import policy_backend, policy_decoding, solver  # noqa: F401
