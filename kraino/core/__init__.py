"""Errors, paths, atomic writes, downloads and progress."""
