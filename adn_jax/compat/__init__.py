"""All that exists only for folders which an older release wrote."""

from adn_jax.compat.folders import as_begun, origin_of, upgrade_folder, upgraded

__all__ = ["as_begun", "origin_of", "upgrade_folder", "upgraded"]
