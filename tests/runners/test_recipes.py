"""The commands of docs/recipes.md that join whovox to other programs."""

import json
import os
import re
import shlex
import socket
import subprocess
from pathlib import Path

from clients import program
from support import COMMAND, CONVERSATION, REPOSITORY, TURNS, wait_for


def test_verdicts_reach_mqtt(gallery, launch):
    program("jq"), program("mosquitto_pub")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    broker = launch("-v", "-p", port, program=[program("mosquitto")])  # with no configuration, on loopback alone
    wait_for(lambda: "running" in broker.err + broker.out)
    subscriber = launch("-p", port, "-t", "whovox/speaker", "-C", 4, program=[program("mosquitto_sub")])
    wait_for(lambda: "SUBACK" in broker.err + broker.out)
    [recipe] = re.findall(r"whovox run mic .*mosquitto_pub.*", (REPOSITORY / "docs/recipes.md").read_text("utf-8"))
    command = f"{recipe.replace('mic', f'{shlex.quote(str(CONVERSATION))} --in-process', 1)} -p {port}"
    env = os.environ | {"PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["bash", "-o", "pipefail", "-c", command], env=env, check=True)
    assert subscriber.wait(30) == 0
    assert [json.loads(line)["speaker"] for line in subscriber.out.splitlines()] == [name for name, *_ in TURNS if name]
