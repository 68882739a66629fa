"""Atomic files, JSON and CSV values, and Gambit's formats."""
