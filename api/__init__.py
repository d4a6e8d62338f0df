"""whovox says who is speaking: a name, "unknown" or "too little speech".

with whovox.Whovox("family.db") as vox:
    vox.enroll("ana", "ana.wav")
    print(vox.identify("call.wav").speaker)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from whovox.bus.messages import Candidate, Verdict
    from whovox.models.errors import UsageError, WhovoxError
    from whovox.runners.enrolment import Enrolment
    from whovox.runners.session import Listener, Whovox

__version__ = "0.1.0"
__all__ = ["Candidate", "Enrolment", "Listener", "UsageError", "Verdict", "Whovox", "WhovoxError"]

_HOMES = {
    "bus.messages": ("Candidate", "Verdict"),
    "models.errors": ("UsageError", "WhovoxError"),
    "runners.enrolment": ("Enrolment",),
    "runners.session": ("Listener", "Whovox"),
}


def __getattr__(name: str) -> object:
    """Import on first use, since every stage process and `whovox --help` pass through this package."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"whovox.{module}"), name)
    raise AttributeError(f"module 'whovox' has no attribute {name!r}")
