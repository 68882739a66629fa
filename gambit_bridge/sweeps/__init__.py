"""Solving many games: parameter grids and batches of files."""
