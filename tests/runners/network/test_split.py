"""`run --only`: any slot on any host, and replicas that come and go."""

import os
import signal

from networking import MID_TURN_S, Speaker, elsewhere, free_address, pair, terminal, undisturbed, workers
from support import JOHN, LJSPEECH, wait_for, whovox


def placed(light, folder, tables=""):
    (folder / "split.toml").write_text(f'extends = "{light}"\nhub = "{free_address()}"\n{tables}')
    return folder / "split.toml"


def part(launch, folder, pipeline, name, slots, *arguments):
    key = folder / f"{name}.key" if (folder / f"{name}.key").exists() else pair(folder, name, "work")
    return launch("run", "--only", slots, "--key", key, "--pipeline", pipeline, *arguments, env=elsewhere(folder))


def test_three_hosts_give_the_verdicts_of_one(launch, light, tmp_path):
    hosts = {"attic": ["mfcc", "identify"], "cellar": ["vad", "decide"]}
    split = placed(light, tmp_path, "".join(f'{slot}.host = "{name}"\n' for name in hosts for slot in hosts[name]))
    whovox("pair", "attic", "--worker", "-o", tmp_path / "attic.key")
    attic = part(launch, tmp_path, split, "attic", "mfcc,identify")
    run = Speaker(launch, "run", "--pipeline", split, "--name", "hub")
    wait_for(lambda: "`whovox run --only vad,decide`" in run.process.err)
    intruder = part(launch, tmp_path, split, "shed", "vad")
    assert intruder.wait() == 1 and "places vad on cellar, and this key is 'shed'" in intruder.err
    part(launch, tmp_path, split, "cellar", "vad,decide")
    run.play(MID_TURN_S, verdicts=1)
    assert [workers("hub", slot)[0]["host"] for slot in ("identify", "adapt", "decide")] == ["attic", "", "cellar"]
    assert "another host" in whovox("swap", "identify", "vq", "--name", "hub", status=1).stderr
    assert run.finish() == undisturbed(light)

    # The same workers serve the next run, with the gallery as it is by then.
    whovox("speakers", "rename", "john", "Jon")
    assert Speaker(launch, "run", "--pipeline", split).finish() == undisturbed(light)
    attic.terminate()
    assert attic.wait() == 0


def test_replicas_join_follow_the_gallery_and_are_dropped_when_dead_or_silent(launch, serve, light, tmp_path):
    def streams():
        return {each["host"]: each["streams"] for each in workers("server", "identify")}

    split = placed(light, tmp_path, 'identify.host = ["attic", "cellar"]')
    whovox("speakers", "remove", "ljspeech")
    attic = part(launch, tmp_path, split, "attic", "identify")
    server = serve(pipeline=split)
    kitchen = terminal(launch, server.address, pair(tmp_path, "kitchen")).play(MID_TURN_S, verdicts=1)
    assert [each["speaker"] for each in kitchen.outcomes[0]["candidates"]] == ["john"]

    misfit = part(launch, tmp_path, split, "cellar", "identify", "--set", "identify.mixtures=8")
    assert misfit.wait() == 1 and "its identify.mixtures is '8', and the hub's is '4'" in misfit.err
    whovox("enroll", "ljspeech", LJSPEECH, "--pipeline", light)
    cellar = part(launch, tmp_path, split, "cellar", "identify")
    wait_for(lambda: streams() == {"attic": 1, "cellar": 0})
    kitchen.play(16, verdicts=2)
    assert streams() == {"attic": 1, "cellar": 0}

    os.kill(workers("server", "identify")[0]["pid"], signal.SIGKILL)
    kitchen.play(22, verdicts=3)
    wait_for(lambda: streams() == {"attic": 0, "cellar": 1})
    cellar.send_signal(signal.SIGSTOP)
    kitchen.play(28, verdicts=4)
    assert streams() == {"attic": 1} and kitchen.outcomes[1:] == undisturbed(light)[1:4]

    cellar.send_signal(signal.SIGCONT)
    wait_for(lambda: "cellar" in streams())
    whovox("speakers", "remove", "ljspeech")
    attic.kill()
    wait_for(lambda: list(streams()) == ["cellar"])
    assert kitchen.finish()[4:] == undisturbed(light)[4:]


def test_a_wrong_split_is_explained(light, tmp_path):
    key = pair(tmp_path, "attic", "work")
    for arguments, cause in {
        (JOHN, "--only", "capture,mfcc"): 'needs hub = "tcp://HOST:PORT"',
        ("--only", "identify"): "needs a --key",
        ("--only", "identfy", "--key", key): "did you mean 'identify'",
        ("--only", "identify", "--key", key): "where its hub is",
        ("--only", "identify", "--key", pair(tmp_path, "kitchen")): "pair one with --worker",
        (JOHN, "--set", "identify.replicas=0"): "identify cannot be placed so",
        (JOHN, "--set", "hub=localhost"): "tcp://HOST:PORT",
    }.items():
        assert cause in whovox("run", "--pipeline", light, *arguments, status=2).stderr
