"""The server's certificate."""

import ssl
from pathlib import Path
from typing import NoReturn

from keepq.base.errors import StartupError


def load_certificate(certificate: Path, key: Path) -> ssl.SSLContext:
    for flag, path in (("--tls-cert", certificate), ("--tls-key", key)):
        try:
            path.open("rb").close()
        except OSError as error:
            raise StartupError(
                f"{flag} {path}: {error.strerror}. Name a file that you can read."
            ) from None

    def refuse_passphrase() -> NoReturn:
        # OpenSSL would otherwise wait for one at the terminal.
        raise StartupError(f"--tls-key {key} has a passphrase. Remove it with openssl pkey.")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(certificate, key, refuse_passphrase)
    except ssl.SSLError as error:
        raise StartupError(_why_unusable(error, certificate, key)) from None
    return context


def _why_unusable(error: ssl.SSLError, certificate: Path, key: Path) -> str:
    if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
        return (
            f"--tls-key {key} is not the key of the first certificate in {certificate}. "
            "Give a matching pair, with the server's own certificate first."
        )
    if error.reason in ("EE_KEY_TOO_SMALL", "CA_KEY_TOO_SMALL", "CA_MD_TOO_WEAK"):
        return f"--tls-cert {certificate} is too weak. Use SHA-256, and RSA of 2,048 bits or EC."
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(certificate)
    except ssl.SSLError:
        return f"--tls-cert {certificate} holds no certificate. Give a PEM file in UTF-8."
    return f"--tls-key {key} holds no private key. Give a PEM file in UTF-8."
