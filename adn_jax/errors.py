"""The errors that users are meant to read."""


class InputError(ValueError):
    """A setting, file or folder that cannot be used. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run that could not go on, such as on a full disk. What was saved before is intact."""


class Interrupted(KeyboardInterrupt):
    """A run that a signal stopped, after it saved a checkpoint."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("stopped and saved; run the same command again to resume")
        self.signal_number = signal_number
