"""The advanced adversarial classification game of Samsinger, Merkle, Schöttle and Pevný (2021)."""

# Importing these registers their functions for the game class.
from gambit_bridge.games.aacg import policy_backend, policy_decoding, solver  # noqa: F401
