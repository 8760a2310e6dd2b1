"""The model that augments `x` and `y` together, and a preview of what it does."""
