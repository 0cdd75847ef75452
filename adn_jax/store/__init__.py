"""The run folder on disk: results.json, arrays, checkpoints and locks."""
