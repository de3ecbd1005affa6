"""The one place that decides whether a request gets in, and who it is from."""

import hmac
import re
import time
from collections.abc import Callable
from functools import lru_cache, partial
from ipaddress import IPv6Address, ip_address, ip_network

from msgspec import structs

from keepq.auth.credentials import UNKNOWN_KEY, Identity
from keepq.auth.keys import AccessKeys
from keepq.auth.wrong_secrets import Client
from keepq.base.address import Caller, Origin, partition
from keepq.base.errors import AccessDenied
from keepq.http.guards import (
    check_browser_signed,
    check_bucket_host,
    check_code_upload,
    check_host,
    check_host_and_origin,
)
from keepq.http.messages import Request
from keepq.http.service import Call
from keepq.http.settings import HttpSettings
from keepq.wire import s3_signatures, sigv4
from keepq.wire.errors import (
    InvalidClientTokenId,
    MissingAuthenticationToken,
    SignatureDoesNotMatch,
)
from keepq.wire.query_protocol import Form

_REGION_IN_HOST = re.compile(r"sqs\.([a-z]{2,4}(?:-[a-z]+){1,2}-[0-9]{1,2})\.")
_SHA256 = re.compile(rb"[0-9a-f]{64}")
_IN_SIGNATURE = "in a signature"
_METRICS_TOKEN = "the metrics token"
_HANDLERS_ONLY = (
    "This port is only for the handlers of functions, with the credentials they are given."
)

_HOP = re.compile(r"\[([0-9A-Fa-f:.]{2,45})\](?::[0-9]+)?|([0-9.]{7,15}):[0-9]+|(.{2,64})")
_HOPS_MAX = 32


class Authenticator:
    """The mode is read for each request, because a server's first key changes it."""

    def __init__(self, settings: HttpSettings, keys: AccessKeys) -> None:
        self._settings = settings
        self._keys = keys

    def check_host_and_origin(self, request: Request) -> None:
        verdict, required = request.verdict, self._keys.required
        if verdict and verdict.authenticator is self and verdict.keys_required == required:
            return
        if required:
            check_host(request)
        else:
            check_host_and_origin(request, self._settings)
        if verdict:
            verdict.authenticator, verdict.keys_required, verdict.caller = self, required, None
            verdict.origin = origin_of(request, self._settings.trusted_proxies)

    async def check_uploader(self, head: Request, *, of_code: bool) -> None:
        """Before a large body is read. Its signature can be checked only if it states its hash."""
        if not self._keys.required:
            return
        signature = _signature_of(head)
        if signature is None:
            if of_code:
                raise MissingAuthenticationToken
            return
        origin = origin_of(head, self._settings.trusted_proxies)
        client = client_of(head, origin)
        identity = await self._identity(signature, client)
        stated_hash = head.headers.get(b"x-amz-content-sha256", b"")
        if _SHA256.fullmatch(stated_hash):
            verify = partial(sigv4.verify, signature, _signed_parts(head), body_hash=stated_hash)
            await self._verify(verify, identity, client)
        if of_code:
            check_code_upload(self._settings, identity.caller(signature.credential.region, origin))

    async def admit(self, request: Request, form: Form, body_hash: bytes = b"") -> Call:
        """Once the service is known, the call must also pass `check_service`."""
        settings, verdict = self._settings, request.verdict
        if not self._keys.required:
            # A parameter may hold a credential, and a token's role may change or expire.
            is_steady = not form and b"x-amz-security-token" not in request.headers
            if not (verdict and verdict.origin and is_steady):
                return self._admit_unchecked(request, form)
            if verdict.caller is None:
                verdict.caller = self._admit_unchecked(request, form).caller
            scheme = "https" if verdict.origin.secure else "http"
            return Call(verdict.caller, request, settings, scheme)
        origin = (verdict and verdict.origin) or origin_of(request, settings.trusted_proxies)
        signature = _signature_of(request)
        if signature is None:
            if request.scope["state"]["for_handlers"]:
                raise AccessDenied(_HANDLERS_ONLY)
            caller = _anonymous(self._region_without_signature(request), origin)
            return Call(caller, request, settings, "https" if origin.secure else "http")
        client = client_of(request, origin)
        identity = await self._identity(signature, client)
        verify = partial(sigv4.verify, signature, _signed_parts(request), body_hash=body_hash)
        await self._verify(verify, identity, client)
        signer = sigv4.Signer(signature.credential, identity.secret, signature.session_token)
        return self._call(request, identity, origin, signer)

    def _call(
        self, request: Request, identity: Identity, origin: Origin, signer: sigv4.Signer
    ) -> Call:
        scheme = "https" if origin.secure else "http"
        for_handlers = request.scope["state"]["for_handlers"]
        caller = identity.caller(signer.credential.region, origin)
        if for_handlers or (caller.kind == "function" and _is_local(request, origin)):
            # It never left this machine.
            caller = structs.replace(caller, origin=structs.replace(caller.origin, secure=True))
        if for_handlers and caller.access_key_id is not None:
            raise AccessDenied(_HANDLERS_ONLY)
        return Call(caller, request, self._settings, scheme, signer, identity.revoked)

    async def admit_for_s3(self, request: Request, form: Form) -> Call:
        """By the head alone. S3 must hold the body to its stated hash, and refuse other sites."""
        settings, headers = self._settings, request.headers
        if self._keys.required:
            check_host(request)
        else:
            check_bucket_host(request, settings)
        if request.scope["method"] == "OPTIONS":  # A browser asks, and its URL signs another call.
            return Call(_anonymous(settings.region, Origin()), request, settings, "http")
        version_2 = s3_signatures.read_version_2(form)
        presigned = version_2 or ("X-Amz-Signature" in form and sigv4.read_presigned(form))
        if presigned:
            s3_signatures.check_expiry(presigned, time.time())
        if not self._keys.required:
            return self._admit_unchecked(request, form, is_presigned=bool(presigned))
        if version_2:
            return await self._admit_version_2(request, form, version_2)
        stated_hash = headers.get(b"x-amz-content-sha256")
        if b"authorization" in headers and not stated_hash:
            raise s3_signatures.InvalidRequest(
                "Sign with AWS4-HMAC-SHA256, and send the header x-amz-content-sha256."
            )
        return await self.admit(request, form, stated_hash or s3_signatures.UNSIGNED_PAYLOAD)

    async def _admit_version_2(
        self, request: Request, form: Form, signature: s3_signatures.SignatureV2
    ) -> Call:
        origin = origin_of(request, self._settings.trusted_proxies)
        client = client_of(request, origin)
        identity = await self._find(signature.access_key_id, signature.session_token, client)
        parts = structs.replace(_signed_parts(request), path=request.s3_path)
        verify = partial(s3_signatures.verify_version_2, signature, parts, form)
        await self._verify(verify, identity, client)
        credential = sigv4.Credential(signature.access_key_id, "", self._settings.region, "s3")
        signer = sigv4.Signer(credential, identity.secret, signature.session_token)
        return self._call(request, identity, origin, signer)

    async def admit_scraper(self, request: Request, form: Form) -> Call:
        """For metrics alone, which a browser may open, and which also take the bearer token."""
        settings = self._settings
        if self._keys.required:
            scheme, _, shown = request.headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or request.scope["state"]["for_handlers"]:
                return await self.admit(request, form)
            await self._check_metrics_token(request, shown.strip())
        caller = structs.replace(account_root(settings.account_id, settings.region), admin=True)
        return Call(caller, request, settings, request.scope["scheme"])

    async def _check_metrics_token(self, request: Request, shown: bytes) -> None:
        guesses, token = self._keys.guesses, self._settings.metrics_token
        client = client_of(request, origin_of(request, self._settings.trusted_proxies))
        await guesses.await_turn(client, _METRICS_TOKEN)
        if token is None or not hmac.compare_digest(shown, token.encode()):
            await guesses.refuse(client, _METRICS_TOKEN, "in a scrape")
            raise AccessDenied("The bearer token is not this server's KEEPQ_METRICS_TOKEN.")
        guesses.accept(client, _METRICS_TOKEN)

    async def _verify(
        self, verify: Callable[[str], None], identity: Identity, client: Client
    ) -> None:
        guesses, is_paced = self._keys.guesses, self._keys.could_be_guessed(identity)
        if is_paced:
            await guesses.await_turn(client, identity.name)
        try:
            verify(identity.secret)
        except SignatureDoesNotMatch:
            await guesses.refuse(client, identity.name, _IN_SIGNATURE)
            raise
        if is_paced:
            guesses.accept(client, identity.name)

    async def _identity(self, signature: sigv4.Signature, client: Client) -> Identity:
        # Clients sign by the real time, wherever a test has moved the server's clock.
        sigv4.check_time(signature, time.time())
        return await self._find(signature.credential.access_key_id, signature.session_token, client)

    async def _find(self, key_id: str, session_token: str | None, client: Client) -> Identity:
        identity = await self._keys.find(key_id, session_token)
        if identity is None:
            await self._keys.guesses.refuse(client, UNKNOWN_KEY, _IN_SIGNATURE)
            raise InvalidClientTokenId
        return identity

    def _admit_unchecked(self, request: Request, form: Form, *, is_presigned: bool = False) -> Call:
        """Without access keys, whoever gets in acts as the account's root, or as a token's role."""
        settings = self._settings
        credential = sigv4.parse_credential(request.headers.get(b"authorization", b""), form)
        check_browser_signed(request, signed=is_presigned or credential is not None)
        region = credential.region if credential else self._region_without_signature(request)
        scheme = scheme_of(request, settings.trusted_proxies)
        caller = account_root(settings.account_id, region)
        if token := _session_token(request, form):
            binds = self._keys.enforces_roles
            if as_role := self._keys.sessions.role_without_keys(token, region, binds=binds):
                origin = origin_of(request, settings.trusted_proxies)
                caller = structs.replace(as_role, origin=origin)
        return Call(caller, request, settings, scheme)

    def _region_without_signature(self, request: Request) -> str:
        in_host = _REGION_IN_HOST.match(request.host.lower())
        return in_host[1] if in_host else self._settings.region


def _session_token(request: Request, form: Form) -> str | None:
    if token := request.headers.get(b"x-amz-security-token"):
        return token.decode("latin-1")
    return form.get("X-Amz-Security-Token") or form.get("x-amz-security-token")


def _anonymous(region: str, origin: Origin) -> Caller:
    return Caller(
        account="",
        region=region,
        principal_id=origin.ip or "anonymous",
        arn="anonymous",
        kind="anonymous",
        origin=origin,
    )


def check_service(call: Call, service: str, action: str, anonymous_actions: frozenset[str]) -> None:
    if call.signer is not None and call.signer.credential.service != service:
        raise SignatureDoesNotMatch(f"Credential should be scoped to correct service: '{service}'.")
    if call.caller.kind == "anonymous" and action not in anonymous_actions:
        if anonymous_actions:
            raise AccessDenied("Access to the resource is denied. This action must be signed.")
        raise MissingAuthenticationToken


def client_of(request: Request, origin: Origin) -> Client:
    """The body need not have been read."""
    body_bytes = len(request.body) or int(request.headers.get(b"content-length", 0))
    return Client(origin.ip, request.scope["state"]["disconnected"], body_bytes)


def _signature_of(request: Request) -> sigv4.Signature | None:
    return sigv4.read_signature(
        request.headers, request.header_lines, request.scope["query_string"]
    )


def _signed_parts(request: Request) -> sigv4.SignedParts:
    scope = request.scope
    return sigv4.SignedParts(
        scope["method"],
        scope["raw_path"],
        scope["query_string"],
        request.headers,
        request.header_lines,
        request.body,
    )


@lru_cache(maxsize=64)
def account_root(account: str, region: str) -> Caller:
    arn = f"arn:{partition(region)}:iam::{account}:root"
    return Caller(account=account, region=region, principal_id=account, arn=arn)


def origin_of(request: Request, trusted_proxies: tuple[str, ...]) -> Origin:
    """Only X-Forwarded-For and -Proto count: a proxy that sets them passes `Forwarded` on."""
    scope = request.scope
    peer, scheme = scope["client"], scope["scheme"]
    ip, trusted = _address_and_trust(peer[0], trusted_proxies) if peer else (None, False)
    if trusted:
        if schemes := _listed(request, b"x-forwarded-proto"):
            scheme = schemes[-1].lower()
        # Each proxy appends its peer. Left of the first stranger, anything may be made up.
        for hop in reversed(_listed(request, b"x-forwarded-for")[-_HOPS_MAX:]):
            found = _HOP.fullmatch(hop)
            ip, trusted = _address_and_trust(
                found[found.lastindex or 0] if found else "", trusted_proxies
            )
            if not trusted:
                break
    agent, referer = request.header(b"user-agent"), request.header(b"referer")
    return Origin(scheme == "https", ip, agent or None, referer=referer or None)


def _is_local(request: Request, origin: Origin) -> bool:
    server = request.scope["server"]
    return server is not None and server[0] == origin.ip


def scheme_of(request: Request, trusted_proxies: tuple[str, ...]) -> str:
    if not trusted_proxies:
        return request.scope["scheme"]
    return "https" if origin_of(request, trusted_proxies).secure else "http"


def _listed(request: Request, name: bytes) -> list[str]:
    joined = b",".join(value for each, value in request.header_lines if each == name)
    return [item.strip() for item in joined.decode("latin-1").split(",")] if joined else []


@lru_cache(maxsize=1024)
def _address_and_trust(text: str, trusted_proxies: tuple[str, ...]) -> tuple[str | None, bool]:
    """The address in its usual form, and whether it is a trusted proxy's."""
    try:
        address = ip_address(text)
    except ValueError:
        return None, False
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address  # How a dual-stack socket shows IPv4.
    return str(address), any(address in ip_network(each) for each in trusted_proxies)
