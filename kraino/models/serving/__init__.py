"""The parts of a SavedModel graph that several families use."""
