"""All that exists only for folders which an older release wrote."""

from adn_jax.compat.folders import origin_of, rules_of, upgrade_folder, upgraded

__all__ = ["origin_of", "rules_of", "upgrade_folder", "upgraded"]
