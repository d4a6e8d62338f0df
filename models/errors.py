"""The one exception that users are meant to read."""


class WhovoxError(Exception):
    """A failure whose message names the cause; the command line prints it without a traceback."""


class UsageError(WhovoxError):
    """The request itself is wrong: a misspelt option, or stages that do not fit together."""
