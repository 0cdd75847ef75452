"""Speed and memory. Every measurement is a process of its own, so keep the machine idle."""

EXPERIMENTS = ("speed", "scaling", "large_tables", "long_streams", "accelerators.tables")
