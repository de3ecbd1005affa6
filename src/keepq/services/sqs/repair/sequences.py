"""Names exactly the messages that a person was told of, in a text short enough for a form."""

import base64
import zlib
from array import array
from bisect import bisect_left
from itertools import accumulate, chain, pairwise

import msgspec

from keepq.base.errors import InvalidParameterValue

_UNPACKED_BYTES_MAX = 8 * 1024 * 1024
"""The gap between two neighbours mostly takes one byte."""


class Sequences:
    """A set of messages' sequences, which are added in rising order."""

    def __init__(self) -> None:
        self._rising = array("q")

    def add(self, sequence: int) -> None:
        self._rising.append(sequence)

    def __contains__(self, sequence: int) -> bool:
        place = bisect_left(self._rising, sequence)
        return place < len(self._rising) and self._rising[place] == sequence

    def packed(self) -> str:
        gaps = [later - earlier for earlier, later in pairwise(chain([0], self._rising))]
        return base64.urlsafe_b64encode(zlib.compress(msgspec.msgpack.encode(gaps), 1)).decode()

    @classmethod
    def unpacked(cls, text: str) -> "Sequences":
        sequences = cls()
        try:
            packed = base64.urlsafe_b64decode(text)
            data = zlib.decompressobj().decompress(packed, _UNPACKED_BYTES_MAX)
            sequences._rising.extend(accumulate(msgspec.msgpack.decode(data, type=list[int])))
        except (ValueError, OverflowError, zlib.error, msgspec.DecodeError):
            raise InvalidParameterValue(
                "The list of the messages that were found is damaged or too long."
                " Search again, for fewer."
            ) from None
        return sequences
