"""Headless Firefox, driven over WebDriver BiDi. Playwright drives only its own build of Firefox."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from itertools import count

from websockets.sync.client import connect

from tests.support import wait_until

# Whatever Firefox would ask of its maker goes to a closed port on loopback.
PREFERENCES = {
    "network.proxy.type": 1,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.socks_port": 9,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
}


class Refused(Exception):
    pass


class Tab:
    def __init__(self, socket):
        self.socket, self.ids, self.errors = socket, count(), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.context = None

    def open(self, url, width=1280):
        """In a new tab. Firefox can miss the end of a load that rewrites its address, so none is awaited."""
        self.context = self.send("browsingContext.create", type="tab")["context"]
        self.command("setViewport", viewport={"width": width, "height": 900})
        self.command("navigate", url=url, wait="none")

    def reload(self):
        self.evaluate("window.isOld = true")
        self.command("reload", wait="none")
        self.until("!window.isOld")

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": (sent := next(self.ids)), "method": method, "params": params}))
        while (message := json.loads(self.socket.recv(120))).get("id") != sent:
            if message.get("params", {}).get("type") == "javascript":
                self.errors.append(message["params"]["text"])
        if message["type"] != "success":
            raise Refused(message)
        return message["result"]

    def command(self, name, **params):
        return self.send(f"browsingContext.{name}", context=self.context, **params)

    def evaluate(self, expression):
        script = {"expression": f"JSON.stringify(({expression}) ?? null)", "awaitPromise": False}
        answer = self.send("script.evaluate", target={"context": self.context}, **script)
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def texts(self, selector):
        """Waits until something matches."""
        script = f"[...document.querySelectorAll({json.dumps(selector)})].map((node) => node.textContent)"
        return self.until(script)

    def until(self, expression):
        def value():
            with suppress(Refused):  # as while one document gives way to the next
                return self.evaluate(expression)

        return wait_until(value, 60, expression)

    def move_to(self, selector, nth=0):
        self.texts(selector)
        node = f"document.querySelectorAll({json.dumps(selector)})[{nth}]"
        box = self.evaluate(f"{node}.scrollIntoView({{block: 'nearest'}}), {node}.getBoundingClientRect()")
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        self.act("pointer", {"type": "pointerMove", "x": round(x), "y": round(y)})

    def click(self, selector, nth=0, times=1):
        self.move_to(selector, nth)
        self.act(
            "pointer", *[{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}] * times
        )

    def type(self, keys):
        self.act("key", *[{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")])

    def act(self, device, *actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])


@contextmanager
def firefox(home):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "needs firefox-esr on PATH; `make test-slow` installs it"
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()]
    (home / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--no-remote", "--profile", home, "--remote-debugging-port", "0"]
    announcement = home / "WebDriverBiDiServer.json"
    with subprocess.Popen(command, env={"PATH": os.environ["PATH"], "HOME": str(home)}) as process:
        try:
            wait_until(lambda: announcement.exists() and announcement.read_text(), 120, "Firefox")
            port = json.loads(announcement.read_text())["ws_port"]
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
