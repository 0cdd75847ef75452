"""One short file per figure or table. Run one from the repository root with `python -m`."""
