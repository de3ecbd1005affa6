"""Receipt handles: a claim's receipt, signed so that it can be neither forged nor misapplied.

A handle is all hexadecimal digits. Amazon's are base64, and clients use other characters as their
own separators: the extended client for Python keeps only what follows the last hyphen.
"""

import hashlib
import hmac

from keepq.store.records import Receipt

_HANDLE_LENGTH_MAX = 256
_SIGNATURE_DIGITS = 32


class Handles:
    def __init__(self, secret: bytes) -> None:
        self._keyed = hashlib.blake2b(key=secret, digest_size=_SIGNATURE_DIGITS // 2)

    def write(self, queue_id: int, receipt: Receipt) -> str:
        claim = f"{receipt.message_id}.{receipt.sequence}.{receipt.claim_number}".encode().hex()
        return claim + self._sign(queue_id, claim)

    def read(self, queue_id: int, handle: str) -> Receipt | None:
        """None unless this very queue gave the handle out."""
        if len(handle) > _HANDLE_LENGTH_MAX or not handle.isascii():
            return None
        claim, signature = handle[:-_SIGNATURE_DIGITS], handle[-_SIGNATURE_DIGITS:]
        if not hmac.compare_digest(signature, self._sign(queue_id, claim)):
            return None
        message_id, sequence, claim_number = bytes.fromhex(claim).decode().split(".")
        return Receipt(int(sequence), message_id, int(claim_number))

    def _sign(self, queue_id: int, claim: str) -> str:
        digest = self._keyed.copy()
        digest.update(f"{queue_id}.{claim}".encode())
        return digest.hexdigest()
