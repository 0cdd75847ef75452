"""Turns dotted keys into tasks, models and learners."""
