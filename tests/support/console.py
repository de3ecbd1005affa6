"""Visits the console, mostly over plain HTTP, for what needs no browser."""

import re
from http.client import HTTPConnection
from http.cookies import SimpleCookie
from typing import NamedTuple
from urllib.parse import urlencode

CONSOLE = "/_keepq/console/"


def log_in(page, key):
    """On a browser's page that shows the form."""
    page.get_by_label("Access key id").fill(key[0])
    page.get_by_label("Secret access key").fill(key[1])
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("button", name="Log out").wait_for()


class Reply(NamedTuple):
    status: int
    headers: object
    text: str


class Visitor:
    def __init__(self, server, key=None, *, cookies=None, headers=None):
        self._port = server.port
        self._headers = headers or {}
        self.cookies = dict(cookies or {})
        if key:
            assert self.log_in(key).status == 303

    def log_in(self, key, path="login"):
        return self.post(path, access_key_id=key[0], secret=key[1])

    def token(self):
        reply = self.get("login")
        page = reply.text or self.get("no-such-page").text
        return re.search(r'name="csrf-token" content="([^"]+)"', page)[1]

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, **fields):
        return self.request("POST", path, {"csrf": self.token(), **fields})

    def request(self, method, path, fields=None, headers=None):
        cookie = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        connection = HTTPConnection("127.0.0.1", self._port)
        try:
            connection.request(
                method,
                path if path.startswith("/") else CONSOLE + path,
                None if fields is None else urlencode(fields),
                {"Cookie": cookie, "Content-Type": "application/x-www-form-urlencoded"}
                | self._headers
                | (headers or {}),
            )
            reply = connection.getresponse()
            for line in reply.headers.get_all("set-cookie", []):
                self.cookies |= {name: each.value for name, each in SimpleCookie(line).items()}
            return Reply(reply.status, reply.headers, reply.read().decode())
        finally:
            connection.close()
