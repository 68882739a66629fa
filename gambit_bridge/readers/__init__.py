"""Games from game files, tables and arrays."""
