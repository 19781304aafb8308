"""Focused Dynamic Attention (Ilievski, Yan and Feng 2016)."""
