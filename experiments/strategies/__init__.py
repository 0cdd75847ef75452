"""Strategies against forgetting. See docs/strategies.md."""

EXPERIMENTS = ("published_baselines", "parity", "permuted_mnist", "forgetting_causes", "protect")
