"""Turns libpq's TLS parameters into a context that checks at least as much as libpq would."""

import ssl
import stat
import sys
from collections.abc import Mapping
from pathlib import Path

from keepq.store.postgres.address_sources import home_file, refusal

VERSIONS = {
    "TLSv1": ssl.TLSVersion.TLSv1,
    "TLSv1.1": ssl.TLSVersion.TLSv1_1,
    "TLSv1.2": ssl.TLSVersion.TLSv1_2,
    "TLSv1.3": ssl.TLSVersion.TLSv1_3,
}
_OPTIONAL = ("disable", "allow", "prefer")


class TlsFileError(Exception):
    """The text names the file and the fix."""


def settled_mode(given: Mapping[str, str]) -> str:
    """The sslmode that all the parameters together ask for."""
    mode = given.get("sslmode", "prefer")
    # The driver cannot bind the channel. A full check of the certificate proves the server too.
    for key, value in (("sslrootcert", "system"), ("channel_binding", "require")):
        if given.get(key) == value:
            if mode == "disable":
                raise refusal(f"{key}={value} needs TLS, so remove it or sslmode=disable.")
            mode = "verify-full"
    if given.get("sslnegotiation") == "direct" and mode in _OPTIONAL:
        raise refusal("sslnegotiation=direct needs sslmode=require or stricter.")
    return mode


def tls_context(given: Mapping[str, str]) -> ssl.SSLContext:
    """It reads the files, so that each connection gets the certificates of the moment."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["postgresql"])
    context.minimum_version = VERSIONS[given.get("ssl_min_protocol_version", "TLSv1.2")]
    if highest := given.get("ssl_max_protocol_version"):
        context.maximum_version = VERSIONS[highest]
    context.check_hostname = given["sslmode"] == "verify-full"
    if given["sslmode"] in _OPTIONAL or not _load_authorities(context, given):
        context.verify_mode = ssl.CERT_NONE
    if given.get("sslcertmode") != "disable":
        _load_own_certificate(context, given)
    return context


def _load_authorities(context: ssl.SSLContext, given: Mapping[str, str]) -> bool:
    """False if the server's certificate need not be checked."""
    roots = given.get("sslrootcert") or home_file(".postgresql/root.crt")
    if roots == "system" or (roots is None and given.get("channel_binding") == "require"):
        context.load_default_certs()
    elif roots is not None:
        _load(context, "sslrootcert", roots)
    elif given["sslmode"] == "require":
        return False
    else:
        raise TlsFileError(
            f"sslmode={given['sslmode']} needs the authority that signed the server's certificate."
            " Give sslrootcert its file, or the word system."
        )
    revoked, directory = given.get("sslcrl"), given.get("sslcrldir")
    if revoked is None and directory is None:
        revoked = home_file(".postgresql/root.crl")
    if revoked is not None:
        _load(context, "sslcrl", revoked)
    if directory is not None:
        context.load_verify_locations(capath=directory)
    if revoked or directory:
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    return True


def _load(context: ssl.SSLContext, key: str, file: str) -> None:
    try:
        context.load_verify_locations(cafile=file)
    except OSError as error:
        raise TlsFileError(f"cannot use {file} as {key}: {error.strerror}.") from None


def _load_own_certificate(context: ssl.SSLContext, given: Mapping[str, str]) -> None:
    certificate = given.get("sslcert") or home_file(".postgresql/postgresql.crt")
    if certificate is None:
        return
    key = given.get("sslkey") or home_file(".postgresql/postgresql.key") or certificate
    try:
        context.load_cert_chain(certificate, key, password=lambda: given.get("sslpassword", ""))
        facts = Path(key).stat()
    except OSError as error:
        raise TlsFileError(
            f"cannot use {certificate} as sslcert with {key} as sslkey: {error.strerror}."
            " Check the files and sslpassword."
        ) from None
    allowed = stat.S_IRWXU | (stat.S_IRGRP if facts.st_uid == 0 else 0)
    if sys.platform != "win32" and stat.S_IMODE(facts.st_mode) & ~allowed:
        raise TlsFileError(f"others have access to the private key in {key}. Run chmod 600 on it.")
