"""Trained models that ship with kraino, one run folder each."""
