"""Decodes, scores and calibrates the answers of a model."""
