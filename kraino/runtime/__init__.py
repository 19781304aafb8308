"""Runs a Keras network on arrays: in TensorFlow, or compiled for LiteRT."""
