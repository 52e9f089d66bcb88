"""Drives headless Chromium as a user would, through the DevTools protocol on a pair of pipes."""

import base64
import json
import os
import select
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

PROGRAMS = ["chromium-headless-shell", "chromium", "google-chrome"]
CHROMIUM = next(filter(None, map(shutil.which, PROGRAMS)), None)
ALT, CTRL, META, SHIFT = 1, 2, 4, 8
PATIENCE_S = 120

# Chromium's sandbox will not start as root, nor in most containers, and it opens only our pages.
FLAGS = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run"]
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


class Browser:
    """One tab. `problems` and `requests` are what its page has logged and fetched."""

    def __init__(self, profile: Path) -> None:
        assert CHROMIUM, f"found none of {PROGRAMS}"
        # It reads descriptor 3 and writes 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", CHROMIUM]
        flags = [*FLAGS, *OFFLINE, "--remote-debugging-pipe", f"--user-data-dir={profile}"]
        self.log = profile / "log.txt"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*shell, *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self.unread, self.count, self.loaded = b"", 0, False
        self.session: dict[str, str] = {}
        self.problems: list[Any] = []
        self.requests: list[str] = []
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")

    def close(self) -> None:
        """With its helpers, which can outlast it and keep its pipes open."""
        os.killpg(self.process.pid, signal.SIGKILL)
        with self.process:
            pass

    def receive(self) -> Any:
        assert self.process.stdout
        while b"\0" not in self.unread:
            ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE_S)
            more = os.read(self.process.stdout.fileno(), 1 << 20) if ready else b""
            assert more, f"the browser has ended or hangs:\n{self.log.read_text()[-2000:]}"
            self.unread += more
        text, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        method, details = message.get("method"), message.get("params")
        self.loaded |= method == "Page.loadEventFired"
        if method == "Network.requestWillBeSent":
            self.requests.append(details["request"]["url"])
        if method in ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"):
            self.problems.append(details)
        return message

    def send(self, method: str, **params: Any) -> Any:
        assert self.process.stdin
        self.count += 1
        request = {"id": self.count, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self.receive()).get("id") != self.count:
            pass
        assert "error" not in message, f"{method}: {message['error']}"
        return message["result"]

    def js(self, code: str) -> Any:
        answer = self.send(
            "Runtime.evaluate", expression=code, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in answer, answer["exceptionDetails"]
        return answer["result"].get("value")

    def open(self, path: Path, width: int = 1400, height: int = 900, dark: bool = False) -> None:
        """Returns once the page is drawn, with what it made of its data in the global `shown`."""
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.send("Emulation.setEmulatedMedia", features=[scheme])
        self.problems, self.requests, self.loaded = [], [], False
        self.send("Page.navigate", url=path.resolve().as_uri())
        while not self.loaded:
            self.receive()
        self.js("page.then((made) => { window.shown = made; })")
        self.js(FRAME)

    def texts(self, selector: str) -> Any:
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.js(f"[...{found}].map((element) => element.textContent)")

    def box(self, selector: str, text: str = "") -> Any:
        """Of the first such element that has the text, once it is in view."""
        return self.js(f"""{{
            const element = [...document.querySelectorAll({json.dumps(selector)})]
                .find((one) => one.textContent.includes({json.dumps(text)}));
            element.scrollIntoView({{ block: "nearest" }});
            element.getBoundingClientRect().toJSON();
        }}""")

    def mouse(self, kind: str, x: float, y: float, **more: Any) -> None:
        self.send("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, **more)
        self.js(FRAME)

    def drag(self, x: float, y: float, by: float, modifiers: int = 0, clicks: int = 1) -> None:
        held = {"button": "left", "modifiers": modifiers, "clickCount": clicks}
        self.mouse("Pressed", x, y, **held)
        if by:
            self.mouse("Moved", x + by, y, buttons=1, **held)
        self.mouse("Released", x + by, y, **held)

    def click(self, selector: str, text: str = "") -> None:
        box = self.box(selector, text)
        self.drag(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, 0)

    def press(self, key: str, modifiers: int = 0) -> None:
        for kind in ("keyDown", "keyUp"):
            self.send("Input.dispatchKeyEvent", type=kind, key=key, modifiers=modifiers)
        self.js(FRAME)

    def type(self, selector: str, text: str) -> None:
        """In place of what the field holds."""
        self.click(selector)
        self.js("document.activeElement.select()")
        self.send("Input.insertText", text=text)
        self.js(FRAME)

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self.send("Page.captureScreenshot")["data"]))
