"""Headless Chromium, driven by its DevTools protocol over a pipe: no driver to install, and no port."""

import itertools
import json
import os
import select
import shutil
import signal
import subprocess

NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
CHROMIUM = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
OFFLINE = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
PATIENCE = 60  # Seconds.

_UNTIL = """new Promise((resolve) => {{
    const look = () => {{ const value = {0}; value ? resolve(true) : setTimeout(look, 10); }};
    look();
}})"""


class Browser:
    def __init__(self, profile):
        flags = ["--headless", "--disable-gpu", *OFFLINE.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]
        flags += ["--remote-debugging-pipe", f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", CHROMIUM, *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self._process = subprocess.Popen(command, **pipes, process_group=0)
        self._numbers, self._unread, self._session, self.events = itertools.count(1), b"", {}, []

    def __enter__(self):
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.send(f"{domain}.enable")
        return self

    def __exit__(self, *_):
        with self._process:
            os.killpg(self._process.pid, signal.SIGKILL)

    def send(self, method, **params):
        message = {"id": next(self._numbers), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._receive()).get("id") != message["id"]:
            self.events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def open(self, file, width=1280, height=900):
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.events.clear()
        self.send("Page.navigate", url=file.absolute().as_uri())
        self.until("document.body?.dataset.drawn")

    def evaluate(self, expression):
        answer = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def until(self, condition):
        self.evaluate(_UNTIL.format(condition))

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map((each) => each.textContent)")

    def point_at(self, selector, click=False):
        """With the mouse, as a user would."""
        found = f"document.querySelector({json.dumps(selector)})"
        box = self.evaluate(f"{found}.scrollIntoView({{block: 'center'}}), {found}.getBoundingClientRect().toJSON()")
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        self.send("Input.dispatchMouseEvent", type="mouseMoved", **place)
        for kind in ("mousePressed", "mouseReleased") * click:
            self.send("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    @property
    def requests(self):
        addresses = (each["params"]["request"]["url"] for each in self._of("Network.requestWillBeSent"))
        return [each for each in addresses if not each.startswith("data:")]

    @property
    def complaints(self):
        """Exceptions, and all that was written to the console, where a breach of the page's policy goes too."""
        return self._of("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    def _of(self, *methods):
        return [each for each in self.events if each.get("method") in methods]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], PATIENCE)[0], f"No answer. {self.complaints}"
            more = self._process.stdout.read(1 << 20)
            assert more, "Chromium has ended."
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
