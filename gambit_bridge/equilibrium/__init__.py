"""Solving, verifying, comparing, checking and exporting any game."""
