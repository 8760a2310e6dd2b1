"""Vector routines for a CPU. `choice.either` picks one, or the portable code that a GPU runs."""
