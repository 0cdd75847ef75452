"""The experiments behind the manual, in a folder per study. See README.md in this folder."""
