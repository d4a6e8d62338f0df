"""A server: identify to decide, for any number of terminals."""

import logging
from collections.abc import Callable
from contextlib import closing

from whovox.bus.messages import Verdict
from whovox.runners.assembly import SERVER, TERMINAL, Assembly
from whovox.runners.hub import Hub
from whovox.runners.interrupts import Interrupts
from whovox.runners.network.gateway import Gateway
from whovox.runners.network.keys import Keyring
from whovox.runners.plan import Plan

log = logging.getLogger(__name__)


def serve(assembly: Assembly, address: str, name: str | None, report: Callable[[str, Verdict], None]) -> None:
    """Until an interrupt. Nothing is flushed then: the terminals still hold whatever was not answered."""
    plan = Plan.for_slots(assembly, SERVER, assembly.probe(TERMINAL)["quantize"].output)
    if not Keyring().holders("identify"):
        log.warning("No terminal is paired yet: `whovox pair NAME -o NAME.key` lets one in")
    with (
        Interrupts() as interrupts,
        Hub(plan, name, lambda messages: gateway.deliver(messages)) as hub,
        closing(Gateway(hub, address, report)) as gateway,
    ):
        hub.start()
        while not (hub.supervisor.started or interrupts.requested):
            hub.loop.turn()
        log.info("Listening on %s", gateway.door.address)
        while not interrupts.requested:
            hub.loop.turn()
