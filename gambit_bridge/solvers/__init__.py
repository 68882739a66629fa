"""Algorithms on payoff matrices, and the wrappers of Gambit, HiGHS and FLINT."""
