import sys

from adn_jax.cli import main

sys.exit(main())
