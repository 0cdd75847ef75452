"""Engines, loops, strategies and sweeps: pure functions, compiled at the edge."""
