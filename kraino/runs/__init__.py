"""A trained run: train it, store it, load it, ask it and score it."""
