"""Keras layers that several families use."""
