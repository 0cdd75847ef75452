"""Checks and times the main programs on an attached GPU or TPU."""
