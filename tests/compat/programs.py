"""Runs the Python of a release's manual word for word."""

from unittest import mock

import adn_jax as adn


def run_program(path, smaller=None, names=None):
    """Runs a program among the globals `names`, and returns them with the calls of `on_scalars`.

    Each config gets the changes `smaller` on its way into `adn.run`.
    """
    real_run, calls = adn.run, []

    def small_run(config, out):
        for key, value in (smaller or {}).items():
            group, _, name = key.rpartition(".")
            section = config[group] if group else config
            section[name] = value
        options = {"devices": 1, "runs_per_device": 1, "quiet": True}
        return real_run(config, out, on_scalars=lambda *call: calls.append(call), **options)

    names = {"__name__": path.stem, **(names or {})}
    with mock.patch.object(adn, "run", small_run):
        exec(compile(path.read_text(encoding="utf-8"), path, "exec"), names)
    return names, calls
