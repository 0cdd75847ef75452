"""Readers of users' files. Whatever a file holds is either used or named in a message."""
