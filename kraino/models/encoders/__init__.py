"""Encodes images and texts with a frozen backbone."""
