"""The policy engine: fitting and evaluation under parameter uncertainty."""
