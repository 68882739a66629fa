"""The mathematics of each game class."""
