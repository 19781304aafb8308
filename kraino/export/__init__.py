"""Writes an answerer in a form that needs no kraino, and checks it against the original."""
