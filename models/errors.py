"""The exceptions that users are meant to read."""

import difflib
from collections.abc import Iterable


class WhovoxError(Exception):
    """A failure whose message names the cause; the command line prints it without a traceback."""


class UsageError(WhovoxError):
    """The request itself is wrong: a misspelt option, or stages that do not fit together."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about a name that does not exist: the nearest one that does, or else a few of them."""
    by_folded = {name.casefold(): name for name in known}
    if nearest := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"; did you mean {by_folded[nearest[0]]!r}?"
    return f"; choose from {', '.join(by_folded.values())}" if 0 < len(by_folded) <= 12 else ""


def explain(error: BaseException) -> str:
    """One line on any exception. Only an unexpected one needs its type to make sense."""
    return str(error) if isinstance(error, WhovoxError) else f"{type(error).__name__}: {error}"
