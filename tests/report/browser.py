"""Drives headless Chromium through its DevTools pipe, with real keys and clicks."""

import base64
import contextlib
import itertools
import json
import os
import select
import shutil
import subprocess
import tempfile
import time

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --hide-scrollbars --remote-debugging-pipe"
)
PATIENCE = 120
CODES = {"ArrowDown": 40, "Tab": 9}
"""The browser itself acts only on keys that have a code."""


class Browser:
    def __init__(self, process):
        self._process = process
        self._numbers = itertools.count(1)
        self._unread = b""
        self._session = {}
        self.events = []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.send(f"{domain}.enable")

    def _receive(self):
        while b"\0" not in self._unread:
            ready = select.select([self._process.stdout], [], [], PATIENCE)[0]
            data = os.read(self._process.stdout.fileno(), 1 << 20) if ready else b""
            assert data, "Chromium has stopped answering"
            self._unread += data
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def send(self, method, **params):
        request = {"id": next(self._numbers), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != request["id"]:
            pass
        assert "error" not in message, message
        return message["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path, fragment="", *, size=(1280, 720), scheme="light"):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **metrics)
        media = [{"name": "prefers-color-scheme", "value": scheme}]
        self.send("Emulation.setEmulatedMedia", features=media)
        for url in ("about:blank", path.as_uri() + fragment):  # a new fragment alone loads nothing
            self.events.clear()
            self.send("Page.navigate", url=url)
            while not self.seen("Page.loadEventFired"):
                self._receive()

    def value(self, expression):
        answer = self.send(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="node.textContent"):
        nodes = f"document.querySelectorAll({json.dumps(selector)})"
        return self.value(f"[...{nodes}].map((node) => {expression})")

    def press(self, key):
        for kind in ("keyDown", "keyUp"):
            self.send(
                "Input.dispatchKeyEvent",
                type=kind,
                key=key,
                windowsVirtualKeyCode=CODES.get(key, 0),
            )

    def box(self, selector):
        return self.each(selector, "node.getBoundingClientRect().toJSON()")[0]

    def _mouse(self, kind, box, right=0, **details):
        at = {"x": box["x"] + box["width"] / 2 + right, "y": box["y"] + box["height"] / 2}
        self.send("Input.dispatchMouseEvent", type=kind, **at, **details)

    def click(self, selector):
        self.value(f"document.querySelector({json.dumps(selector)}).scrollIntoViewIfNeeded()")
        self.drag(selector, 0)

    def drag(self, selector, right):
        box = self.box(selector)
        self._mouse("mousePressed", box, button="left", clickCount=1)
        if right:
            self._mouse("mouseMoved", box, right, button="left", buttons=1)
        self._mouse("mouseReleased", box, right, button="left", clickCount=1)

    def wheel(self, selector, down):
        self._mouse("mouseWheel", self.box(selector), deltaX=0, deltaY=down)

    def type(self, selector, text):
        self.click(selector)
        self.value("document.activeElement.select()")
        self.send("Input.insertText", text=text)

    def until(self, expression):
        deadline = time.monotonic() + PATIENCE
        while not self.value(expression):
            assert time.monotonic() < deadline, expression
            time.sleep(0.02)

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])


@contextlib.contextmanager
def launched():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*FLAGS.split(), f"--user-data-dir={profile}"]
        if os.geteuid() == 0:  # Chromium refuses to start its sandbox as root
            flags.append("--no-sandbox")
        # The pipe is expected at descriptors 3 and 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, *flags]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                yield Browser(process)
            finally:
                process.terminate()
