"""The stored policy and its draws. It imports no solver."""
