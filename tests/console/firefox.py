"""Drives a stock Firefox over Marionette, its own protocol. Playwright needs a patched build."""

import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager

from tests.support.waiting import eventually

_PATIENCE_S = 60
_PREFERENCES = {
    "marionette.port": 0,
    # No name resolves, so Firefox's own services are out of reach. Marionette turns most off too.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    # Each spare process costs a second.
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.newtab.preload": False,
    "fission.autostart": False,
}
_ENVIRONMENT = {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1", "MOZ_CRASHREPORTER_DISABLE": "1"}


class Firefox:
    """Its methods take CSS selectors, and wait for an element to match."""

    def __init__(self, stream):
        self._stream = stream
        self._read()  # A greeting.
        self._call("NewSession", timeouts={"implicit": _PATIENCE_S * 500})

    def goto(self, url):
        self._call("Navigate", url=url)

    def click(self, selector):
        self._call("ElementClick", id=self._find(selector))

    def type(self, selector, text):
        self._call("ElementSendKeys", id=self._find(selector), text=text)

    def text(self, selector):
        return self._call("GetElementText", id=self._find(selector))["value"]

    def _find(self, selector):
        found = self._call("FindElement", using="css selector", value=selector)
        [element] = found["value"].values()
        return element

    def _call(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read()
        assert error is None, error["message"]
        return result

    def _read(self):
        length = b""
        while (digit := self._stream.read(1)).isdigit():
            length += digit
        assert length, "Firefox has ended"
        return json.loads(self._stream.read(int(length)))


@contextmanager
def start_firefox(program, profile):
    profile.mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    environment = os.environ | _ENVIRONMENT | {"HOME": str(profile)}
    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        try:
            port_file = profile / "MarionetteActivePort"
            eventually(lambda: port_file.exists() and port_file.read_text())
            address = ("127.0.0.1", int(port_file.read_text()))
            with (
                socket.create_connection(address, _PATIENCE_S) as connection,
                connection.makefile("rwb") as stream,
            ):
                yield Firefox(stream)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
