"""The cookie of a login, and the tokens that tie a form to a cookie. Any node can check both."""

import hashlib
import hmac
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode

import msgspec

from keepq.auth.credentials import UNKNOWN_KEY, Identity
from keepq.auth.wrong_secrets import Client
from keepq.base.address import Address, Caller, Origin
from keepq.encryption.master_key import Unreadable
from keepq.resources.core import Core
from keepq.store.catalog import retried

COOKIE = "keepq_console"
"""Holds a random name for the browser, to which forms are tied while it has no login."""
LIFETIME_S = 12 * 3600


class _Login(msgspec.Struct, frozen=True, array_like=True):
    id: str
    access_key_id: str
    secret_digest: bytes
    """The admin variables can give an id a new secret, which ends its logins."""
    expires_at_ms: int


class _EndedLogin(msgspec.Struct, frozen=True):
    """In the catalog until it would have expired, so that a copy of the cookie ends too."""

    expires_at_ms: int


class Sessions:
    def __init__(self, core: Core) -> None:
        self._keys = core.keys
        self._clock = core.clock
        self._master_key = core.master_key
        self.catalog = core.catalog
        self._ended = self.catalog.collection("ended-login", _EndedLogin)

    @property
    def login_cookie_name(self) -> str:
        """A browser sends a host's cookies to all its ports, so each store has a name of its own.

        The first root key is the same on every node, and outlasts rotations.
        """
        store = hmac.digest(self._master_key.root(0), b"console cookie", "sha256")
        return f"{COOKIE}_{store[:4].hex()}"

    async def log_in(self, access_key_id: str, secret: str, client: Client) -> str | None:
        """The cookie's new value, or None if there is no such key and secret."""
        guesses = self._keys.guesses
        identity = await self._keys.find(access_key_id, None)
        if identity is not None and self._keys.could_be_guessed(identity):
            await guesses.await_turn(client, identity.name)
        if identity is None or not _has_secret(identity, _digest(secret)):
            name = identity.name if identity else UNKNOWN_KEY
            await guesses.refuse(client, name, "at the console's login")
            return None
        expires_at_ms = self._clock.now_ms() + LIFETIME_S * 1000
        login = _Login(secrets.token_hex(16), access_key_id, _digest(secret), expires_at_ms)
        return self.encrypt(msgspec.json.encode(login), "login")

    @retried
    async def log_out(self, cookie: str) -> None:
        if login := await self._login(cookie):
            now_ms = self._clock.now_ms()
            old = [each.removed() for each in self._ended if each.value.expires_at_ms <= now_ms]
            ended = self._ended.put(Address("", "", login.id), _EndedLogin(login.expires_at_ms))
            await self.catalog.write(ended, *old)

    async def caller(self, cookie: str, region: str, origin: Origin) -> Caller | None:
        """As in AWS's console, a login counts as temporary credentials."""
        login = await self._login(cookie)
        identity = await self._keys.find(login.access_key_id, None) if login else None
        if login is None or identity is None or not _has_secret(identity, login.secret_digest):
            return None
        issued_at_ms = login.expires_at_ms - LIFETIME_S * 1000
        return msgspec.structs.replace(identity.caller(region, origin), issued_at_ms=issued_at_ms)

    def form_token(self, cookie: str) -> str:
        return self.encrypt(_digest(cookie), "form")

    def is_form_token(self, token: str, cookie: str) -> bool:
        return hmac.compare_digest(self.decrypt(token, "form") or b"", _digest(cookie))

    def encrypt(self, value: bytes, use: str) -> str:
        """Encrypted and authenticated, as text that a cookie can hold."""
        wrapped = self._master_key.wrap(value, f"console {use}")
        return urlsafe_b64encode(wrapped).decode().rstrip("=")

    def decrypt(self, text: str, use: str) -> bytes | None:
        try:
            return self._master_key.unwrap(urlsafe_b64decode(text + "=="), f"console {use}")
        except (Unreadable, ValueError):
            return None

    async def _login(self, cookie: str) -> _Login | None:
        encoded = self.decrypt(cookie, "login")
        if encoded is None:
            return None
        login = msgspec.json.decode(encoded, type=_Login)
        await self.catalog.refresh()
        is_ended = self._ended.get(Address("", "", login.id)) is not None
        return None if is_ended or login.expires_at_ms <= self._clock.now_ms() else login


def _has_secret(identity: Identity, secret_digest: bytes) -> bool:
    return hmac.compare_digest(_digest(identity.secret), secret_digest)


def anonymous_cookie() -> str:
    return secrets.token_urlsafe(16)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
