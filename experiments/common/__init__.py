"""Code that several experiments use. Like them, it uses only the public names of `adn_jax`."""
