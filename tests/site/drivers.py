"""Chromium and Firefox behind the same few calls. Playwright cannot drive Debian's Firefox."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager

# No name is looked up and no proxy is used, so Firefox reaches nothing but the files that it opens.
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "browser.sessionhistory.max_total_viewers": 0,  # going back loads the page again
}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


class Chromium:
    def __init__(self, page):
        self.open, self.reload, self.back = page.goto, page.reload, page.go_back
        self.evaluate, self.wait_until = page.evaluate, page.wait_for_function
        self.click = lambda selector: page.locator(selector).first.click()
        self.wheel = lambda pixels: page.mouse.wheel(0, pixels)


class Firefox:
    """A client of Marionette, whose messages are JSON lists behind their length and a colon."""

    def __init__(self, stream):
        self.stream = stream
        self.receive()  # its greeting
        self.send("NewSession")
        self.send("SetWindowRect", width=1200, height=900)

    def receive(self):
        length = b""
        while not length.endswith(b":"):
            digit = self.stream.read(1)
            assert digit, "Firefox has gone"
            length += digit
        return json.loads(self.stream.read(int(length[:-1])))

    def send(self, command, **arguments):
        message = json.dumps([0, 1, f"WebDriver:{command}", arguments]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self.receive()
        assert not error, error
        return result.get("value")

    def open(self, address):
        self.send("Navigate", url=address)

    def reload(self):
        self.send("Refresh")

    def back(self):
        self.send("Back")

    def evaluate(self, expression):
        return self.send("ExecuteScript", script=f"return ({expression})", args=[])

    def wait_until(self, expression):
        wait_for(lambda: self.evaluate(expression))

    def wheel(self, pixels):
        scroll = {"type": "scroll", "x": 500, "y": 400, "deltaX": 0, "deltaY": pixels}
        self.send("PerformActions", actions=[{"type": "wheel", "id": "wheel", "actions": [scroll]}])

    def click(self, selector):
        [element] = self.send("FindElement", using="css selector", value=selector).values()
        self.send("ElementClick", id=element)


@contextmanager
def firefox(program, profile):
    lines = [f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in PREFERENCES.items()]
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    port = profile / "MarionetteActivePort"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: port.exists() and port.read_text(), seconds=120)
            address = ("127.0.0.1", int(port.read_text()))
            with socket.create_connection(address, 120) as link, link.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()
