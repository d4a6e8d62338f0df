"""pair, serve and terminal, as a user runs them."""

import asyncio
import json
import re
import shlex
import subprocess

import numpy as np
import psutil
import pytest
import typer
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncClient
from wyoming.event import async_read_event, async_write_event

from networking import MID_TURN_S, conversation, elsewhere, free_address, outcomes, pair, terminal, undisturbed
from support import CONVERSATION, JOHN, LJSPEECH, RATE, REPOSITORY, wait_for, whovox, whovox_json, write
from whovox import Whovox
from whovox.models.gallery import Gallery
from whovox.runners.cli import app


def test_each_terminal_gets_its_own_verdicts_and_the_server_prints_all(launch, gallery, tmp_path):
    address = free_address()
    for name in ("kitchen", "hall"):
        whovox("pair", name, "-o", tmp_path / f"{name}.key")
    kitchen = terminal(launch, address, tmp_path / "kitchen.key", env=elsewhere(tmp_path))
    kitchen.play(1)
    wait_for(lambda: "Waiting for" in kitchen.process.err)
    server = launch("serve", "--bind", address, "--json")
    kitchen.play(MID_TURN_S, verdicts=1)
    hall = whovox_json("terminal", JOHN, "--server", address, "--key", tmp_path / "hall.key")

    processes = [psutil.Process(kitchen.process.pid), *psutil.Process(kitchen.process.pid).children()]
    loaded = {mapping.path for process in processes for mapping in process.memory_maps()}
    assert len(processes) == 5 and any("/numpy/" in path for path in loaded)
    assert not [path for path in loaded if re.search("/(ot|numba|llvmlite|onnxruntime)/", path)]

    assert kitchen.finish() == undisturbed("default")
    assert hall == [verdict.as_dict() for verdict in Whovox().run(str(JOHN))]
    for name, verdicts in (("kitchen", kitchen.outcomes), ("hall", outcomes(hall))):
        assert outcomes(each for each in server.records if each["terminal"] == name) == verdicts
    assert not (tmp_path / "elsewhere" / "gallery.db").exists()


def test_the_uplink_stays_within_its_rate_and_silence_adds_nothing(launch, serve, tmp_path):
    def sent():
        said = subprocess.check_output(["ss", "-Htin", "dst", server.address.removeprefix("tcp://")], text=True)
        return int(re.search(r"bytes_sent:(\d+)", said)[1])

    server = serve()
    kitchen = terminal(launch, server.address, pair(tmp_path, "kitchen")).play(6.5, verdicts=1)
    before = sent()
    kitchen.process.stdin.write(bytes(2 * RATE * 300))
    kitchen.play(MID_TURN_S + 3.3, verdicts=2)
    second = kitchen.outcomes[1]
    assert second["start"] > 300
    assert 4000 < 8 * (sent() - before) / (second["end"] - second["start"]) < 8000


def test_the_key_carries_the_front_end_and_a_mismatch_is_named(serve, light, tmp_path):
    narrow = ["--set", "mfcc.use=etsi", "--set", "quantize.use=none"]
    server = serve(*narrow)
    whovox("pair", "narrow", "-o", tmp_path / "narrow.key", *narrow)
    call = ["terminal", CONVERSATION, "--server", server.address, "--key"]
    assert whovox_json(*call, tmp_path / "narrow.key") == whovox_json(
        "run", CONVERSATION, "--in-process", "--pipeline", light, *narrow
    )
    refusal = whovox(*call, pair(tmp_path, "wide"), status=1).stderr
    assert "the terminal's front end is 'wide', and the server's is 'etsi-8k'" in refusal


def test_enrolments_and_removals_reach_a_running_server(launch, serve, home, tmp_path):
    whovox("speakers", "remove", "ljspeech")
    server = serve()
    whovox("pair", "study", "-o", tmp_path / "study.key", "--enroll")
    enrol = ["--server", server.address, "--enroll", "Linda", "--key"]
    kitchen = terminal(launch, server.address, pair(tmp_path, "kitchen")).play(MID_TURN_S, verdicts=1)
    assert "no right to enroll" in whovox("terminal", LJSPEECH, *enrol, tmp_path / "kitchen.key", status=2).stderr
    silence = write(tmp_path / "silence.wav", np.zeros(5 * RATE))
    assert "no speech" in whovox("terminal", silence, *enrol, tmp_path / "study.key", status=1).stderr

    [result] = whovox_json("terminal", LJSPEECH, *enrol, tmp_path / "study.key", env=elsewhere(tmp_path))
    assert (result["status"], result["speaker"]) == ("enrolled", "Linda") and result["speech_s"] > 15
    gallery = Gallery(home / "gallery.db")
    assert [sample.front_end for sample in gallery.samples(gallery.speaker("Linda"))] == ["wide"]
    whovox("speakers", "remove", "john")
    assert [verdict["speaker"] for verdict in kitchen.finish()] == ["john"] + 4 * ["Linda"]


def test_keys_are_private_and_revoking_one_ends_its_connection(launch, serve, home, tmp_path):
    server, key = serve(), tmp_path / "kitchen.key"
    whovox("pair", "kitchen", "-o", key)
    assert key.stat().st_mode & 0o077 == (home / "keys.json").stat().st_mode & 0o077 == 0
    assert json.loads(key.read_text())["credentials"]["secret"] not in (home / "keys.json").read_text()
    assert "paired already" in whovox("pair", "kitchen", "-o", tmp_path / "other.key", status=1).stderr
    assert "exists already" in whovox("pair", "hall", "-o", key, status=1).stderr
    assert [(each["name"], each["rights"]) for each in whovox_json("keys", "list")] == [("kitchen", ["identify"])]

    key.chmod(0o644)
    kitchen = terminal(launch, server.address, key).play(MID_TURN_S, verdicts=1)
    assert key.stat().st_mode & 0o077 == 0
    whovox("keys", "revoke", "kitchen")
    assert kitchen.process.wait() == 1 and "revoked" in kitchen.process.err
    assert kitchen.outcomes[-1]["gap"] and kitchen.outcomes[-1]["start"] > 6
    assert "revoked" in whovox("terminal", JOHN, "--server", server.address, "--key", key, status=1).stderr


def test_a_key_file_cannot_name_code(tmp_path):
    key = pair(tmp_path, "kitchen")
    (tmp_path / "stage.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    key.write_text(key.read_text().replace('"percentile"', f'"{tmp_path}/stage.py:Stage"'))
    assert "cannot name code" in whovox("terminal", JOHN, "--server", free_address(), "--key", key, status=2).stderr
    assert not (tmp_path / "ran").exists()


def listening_ports(process):
    sockets = [each for child in process.children() for each in child.net_connections("tcp")]
    return [each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN]


def test_the_wyoming_proxy_names_speakers_on_a_terminal(launch, serve, tmp_path):
    async def transcribe(reader, writer):
        while (event := await async_read_event(reader)) and not AudioStop.is_type(event.type):
            pass
        await async_write_event(Transcript("lights on").event(), writer)

    async def ask():
        upstream = await asyncio.start_server(transcribe, "127.0.0.1", 0)
        settings = [f"capture.upstream=tcp://127.0.0.1:{upstream.sockets[0].getsockname()[1]}", "capture.wait_s=60"]
        call = ["--server", serve().address, "--key", pair(tmp_path, "proxy"), *(f"--set={each}" for each in settings)]
        process = psutil.Process(launch("terminal", proxy.replace("tcp", "wyoming"), *call).pid)
        wait_for(lambda: any(proxy.endswith(f":{port}") for port in listening_ports(process)))
        async with upstream, AsyncClient.from_uri(proxy) as client:
            audio = conversation()[6 * RATE : 12 * RATE].tobytes()
            for event in (Transcribe(), AudioStart(RATE, 2, 1), AudioChunk(RATE, 2, 1, audio), AudioStop()):
                await client.write_event(event.event())
            return await client.read_event()

    proxy = free_address()
    assert asyncio.run(ask()).data["context"]["speaker"] == "john"


@pytest.mark.parametrize("side", ["server", "terminal"])
def test_the_systemd_units_give_real_commands(side):
    unit = (REPOSITORY / "examples" / f"whovox-{side}.service").read_text()
    _, name, *arguments = shlex.split(re.search(r"^ExecStart=(.*)", unit, re.MULTILINE)[1])
    parsed = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    assert parsed["bind" if side == "server" else "server"].endswith(":7600")
