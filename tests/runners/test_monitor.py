import http.client
from urllib.parse import urlsplit

import pytest

from support import CONVERSATION, JOHN, wait_for, whovox

NAME = "<b>lj</b><img src=x onerror=alert(1)>"
PAINTED = """([top, rows]) => {
    const canvas = document.querySelector("canvas");
    const pixels = canvas.getContext("2d").getImageData(0, top, canvas.width, rows).data;
    return pixels.filter((value, at) => at % 4 == 1 && value > 150).length;
}"""


def open_monitor(launch):
    monitor = launch("monitor", "--wait", "--no-browser")
    return monitor, wait_for(lambda: monitor.out.strip())


def test_the_page_shows_stages_speech_scores_and_turns(gallery, launch, page):
    whovox("speakers", "rename", "ljspeech", NAME)
    requests, faults = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    run = launch("run", CONVERSATION, "--realtime")
    monitor, url = open_monitor(launch)
    page.goto(url)
    page.locator(".timeline .final").first.wait_for(timeout=90_000)
    assert page.locator(".timeline .final").first.text_content() == NAME
    assert page.locator("#stages .slot").all_text_contents()[::3] == ["capture", "quantize", "decide"]
    assert sorted(page.locator(".candidate .name").all_text_contents()) == [NAME, "john"]
    assert "threshold" in page.locator(".threshold").text_content()
    assert page.evaluate(PAINTED, [0, 88]) > 100 and page.evaluate(PAINTED, [92, 1]) > 100
    assert page.locator("img, .stream b").count() == 0
    assert all(request.startswith(url) for request in requests) and not faults
    run.terminate()
    page.get_by_text("the pipeline has ended").wait_for()
    assert monitor.wait() == 0


@pytest.mark.usefixtures("gallery")
def test_nothing_is_served_without_the_secret_or_to_another_sites_name(launch):
    launch("run", JOHN, "--realtime")
    url = urlsplit(open_monitor(launch)[1])

    def status(path, **headers):
        connection = http.client.HTTPConnection(url.hostname, url.port)
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status

    assert url.hostname == "127.0.0.1"
    assert status(url.path) == 200
    assert status("/") == status("/events") == status("/guess/events") == 403
    assert status(url.path + "events", Host="rebound.example") == 403
    assert status(url.path + "../server.py") == 404
