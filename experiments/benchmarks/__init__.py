"""Speed and memory. Every measurement is a process of its own; keep the machine idle."""
