"""Configs, presets, run folders and checkpoints: the side effects."""
