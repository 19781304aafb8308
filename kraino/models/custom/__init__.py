"""Classifiers that users define with `kraino.register_model`."""
