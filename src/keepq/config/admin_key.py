"""The admin's access key. It comes from variables only, which no other user can read."""

import re
from collections.abc import Mapping

from keepq.config.errors import ConfigError

ID_VARIABLE = "KEEPQ_ADMIN_ACCESS_KEY_ID"
SECRET_VARIABLE = "KEEPQ_ADMIN_SECRET_ACCESS_KEY"


def admin_key_in(environment: Mapping[str, str]) -> tuple[str, str] | None:
    """No mistake quotes a value, since the two may have been swapped."""
    # A secret that was mounted from a file often ends in a line break.
    key_id = environment.get(ID_VARIABLE, "").strip()
    secret = environment.get(SECRET_VARIABLE, "").strip()
    if not key_id and not secret:
        return None
    if not key_id or not secret:
        given, missing = (
            (ID_VARIABLE, SECRET_VARIABLE) if key_id else (SECRET_VARIABLE, ID_VARIABLE)
        )
        raise ConfigError(given, f"it is set without {missing}. Set both, or neither.")
    if not re.fullmatch(r"[\w.@+=-]{1,128}", key_id, re.ASCII):
        raise ConfigError(ID_VARIABLE, "it is not valid. Use up to 128 letters, digits and _.@+=-")
    if not secret.isprintable():
        raise ConfigError(SECRET_VARIABLE, "it is not valid. Use printable text on one line.")
    return key_id, secret
