"""Baselines, label audits and reports."""
