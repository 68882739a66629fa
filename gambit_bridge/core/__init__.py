"""Games, strategies, results, rationals, validation, errors and deadlines."""
