"""The ROC operating-point game of Lisý, Kessl and Pevný (2014)."""

# Importing these registers their functions for the game class.
from gambit_bridge.games.roc import policy_backend, policy_decoding, solver  # noqa: F401
