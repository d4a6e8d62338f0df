"""Reads a tap with pyzmq and msgpack alone, as docs/wire.md describes it.

python examples/tap_reader.py ~/.local/share/whovox/run/default.json decide
"""

import json
import sys
from pathlib import Path

import msgpack
import zmq

connection_file, slot = sys.argv[1:]
taps = json.loads(Path(connection_file).read_text())["taps"]

socket = zmq.Context().socket(zmq.SUB)
gone = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED)
if "key" in taps:
    socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
    socket.curve_serverkey = taps["key"].encode()
socket.subscribe(slot)
socket.connect(taps["address"])

previous = None
while socket in zmq.select([socket, gone], [], [])[0]:
    _, number, body = socket.recv_multipart()
    count = int.from_bytes(number, "big")
    if previous is None:
        print("attached", flush=True)
    elif (missed := count - previous - bool(body)) > 0:
        print("missed", missed, flush=True)
    previous = count
    if body:
        version, message = msgpack.unpackb(body)
        assert version == 1
        if message["type"] == "verdict":
            print(message["start"], message["end"], message["speaker"] or message["status"], flush=True)
        else:
            print(message["type"], message.get("data", {}).get("shape", ""), flush=True)
