"""Headless Chromium, driven through its DevTools protocol over a pair of pipes."""

import json
import os
import select
import shutil
import subprocess

PROGRAM = "chromium-headless-shell"
PATIENCE_SECONDS = 120


class Browser:
    """One tab. `problems` collects what its console shows, and `requests` what it asks for."""

    def __init__(self, folder):
        program = shutil.which(PROGRAM)
        assert program, f"{PROGRAM} is not on PATH; scripts/test installs it"
        flags = [
            "--remote-debugging-pipe",
            f"--user-data-dir={folder}",
            # The sandbox does not start as root, and a container's /dev/shm is small.
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--disable-gpu",
            # Even a page that fails the tests reaches no host.
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]
        self._log = folder / "chromium.log"
        with self._log.open("wb") as log:
            # It reads commands from descriptor 3, and answers on 4.
            self._process = subprocess.Popen(
                ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", program, *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )
        self._unread, self._count, self._tab, self._loaded = b"", 0, {}, False
        self.problems, self.requests = [], []
        target = self.call("Target.createTarget", url="about:blank")
        self._tab = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        # It ends when its commands do.
        self._process.communicate(timeout=PATIENCE_SECONDS)

    def call(self, method, **parameters):
        self._count += 1
        command = {"id": self._count, "method": method, "params": parameters, **self._tab}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self._count:
            pass
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            ready, _, _ = select.select([self._process.stdout], [], [], PATIENCE_SECONDS)
            more = os.read(self._process.stdout.fileno(), 1 << 20) if ready else b""
            assert more, f"Chromium does not answer:\n{self._log.read_text()}"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        match message.get("method"):
            case "Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded":
                self.problems.append(message["params"])
            case "Network.requestWillBeSent":
                self.requests.append(message["params"]["request"]["url"])
            case "Page.loadEventFired":
                self._loaded = True
        return message

    def open(self, url, width=1440, height=900, scheme="light", scale=1):
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])
        # By way of a blank page, so that an address which differs only after "#" loads anew.
        for address in ("about:blank", url):
            self._loaded, self.problems, self.requests = False, [], []
            self.call("Page.navigate", url=address)
            while not self._loaded:
                self._receive()
        self.settle()

    def evaluate(self, script):
        reply = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def settle(self):
        """Waits until the page has drawn what it put off to the next frames."""
        self.evaluate(
            "(async () => { for (const _ of '123') await new Promise(requestAnimationFrame) })()"
        )

    def each(self, selector, expression="e.textContent"):
        """The expression's value for each element `e` that matches."""
        elements = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"[...{elements}].map((e) => {expression})")

    def boxes(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")

    def centre(self, selector):
        (box,) = self.boxes(selector)
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def _mouse(self, kind, point, **more):
        self.call("Input.dispatchMouseEvent", type=kind, x=point[0], y=point[1], **more)

    def hover(self, selector):
        self._mouse("mouseMoved", self.centre(selector))
        self.settle()

    def drag(self, start, end):
        self._mouse("mouseMoved", start)
        self._mouse("mousePressed", start, button="left", clickCount=1)
        self._mouse("mouseMoved", end, button="left")
        self._mouse("mouseReleased", end, button="left", clickCount=1)
        self.settle()

    def click(self, selector):
        """With the mouse, so that it fails on an element that is covered or out of view."""
        point = self.centre(selector)
        self.drag(point, point)

    def wheel(self, point, down, control=False):
        self._mouse("mouseWheel", point, deltaX=0, deltaY=down, modifiers=2 if control else 0)
        self.settle()

    def press(self, key):
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key)
        self.settle()

    def type(self, text):
        self.call("Input.insertText", text=text)
        self.settle()
