"""A worker process: one slot, doing the jobs that its runner sends. Started as `python -m whovox.runners.worker`."""

import os
import signal
import sys
import threading

import msgspec
import zmq

from whovox.bus import local
from whovox.bus.codec import decode, encode
from whovox.bus.jobs import ABANDONED, Captured, Credit, Done, Failed, Job, Listening, Note, Ready, Reset
from whovox.bus.messages import AnyMessage, Close, Open, Verdict
from whovox.models.errors import explain
from whovox.runners.crew import BRIEF_VARIABLE, Brief
from whovox.runners.host import Host
from whovox.runners.plan import Capture, Plan
from whovox.runners.process import start_process
from whovox.stages.sources.base import Source


def do(host: Host, job: Job) -> list[AnyMessage]:
    # A recap's results were sent before, but its Open may now give another format.
    recapped = [output for message in job.recap for output in host.handle(message, hurried=True)]
    outputs: list[AnyMessage] = [output for output in recapped if isinstance(output, Open | Close)]
    for message in job.messages:
        if isinstance(message, Close) and message.error == ABANDONED:
            host.release(job.stream)
        outputs += host.handle(message, hurried=job.hurried or message is not job.messages[-1])
    return outputs + host.release(job.stream) if job.release else outputs


def serve_slot(socket: local.Socket, plan: Plan, slot: str) -> None:
    assembly = plan.assemble()
    assembly.host(slot).probe(plan.inputs[slot]).prepare()
    while True:
        host = assembly.host(slot)
        _send(socket, Ready(encode(plan)))
        while isinstance(job := decode(socket.recv(), Job | Reset), Job):
            _send(socket, Done(job.stream, do(host, job)))


def serve_capture(socket: local.Socket, brief: Brief, capture: Capture) -> None:
    source = brief.plan.assemble().source(capture.location)
    if source.hears:
        threading.Thread(target=_tell_verdicts, args=(source, brief.runner), daemon=True).start()
    _send(socket, Ready(encode(brief.plan)))
    decode(socket.recv(), Credit)  # the source is opened only when every stage is ready
    for message in capture.read(source):
        _send(socket, Captured(message))
        decode(socket.recv(), Credit)
    _send(socket, Captured(None))


def _tell_verdicts(source: Source, runner: local.Endpoint) -> None:
    socket = local.connect(local.make_socket(zmq.DEALER), runner)
    _send(socket, Listening())
    while True:
        source.hear(decode(socket.recv(), Verdict | Close))


def _send(socket: local.Socket, note: Note) -> None:
    socket.send(encode(note))


def _exit_with_runner(gone: local.Socket) -> None:
    """The system closes a killed runner's socket, so this holds after `kill -9` too."""
    gone.recv()
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the runner answers Ctrl-C, by flushing every stage
    start_process()
    brief = msgspec.json.decode(os.environ.pop(BRIEF_VARIABLE), type=Brief)
    socket = local.make_socket(zmq.DEALER, routing_id=brief.id)
    lifeline = threading.Thread(target=_exit_with_runner, args=(local.watch_peer(socket),))
    lifeline.start()
    local.connect(socket, brief.runner)
    try:
        if brief.slot == "capture" and brief.plan.capture:
            serve_capture(socket, brief, brief.plan.capture)
        else:
            serve_slot(socket, brief.plan.swapped(brief.slot, brief.swap) if brief.swap else brief.plan, brief.slot)
    except (Exception, SystemExit) as error:
        if os.environ.get("WHOVOX_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        _send(socket, Failed(explain(error)))
    lifeline.join()


if __name__ == "__main__":
    main()
