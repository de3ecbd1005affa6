"""The image's health check. It learns the port and the scheme from the server's own variables."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

TIMEOUT_SECONDS = 4


def connect() -> HTTPConnection:
    port = int(os.environ.get("KEEPQ_PORT") or 9324)
    if not os.environ.get("KEEPQ_TLS_CERT"):
        return HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)
    # The certificate names the public host, not loopback, and nothing secret is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return HTTPSConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS, context=context)


connection = connect()
try:
    connection.request("GET", "/_keepq/health")
    status = connection.getresponse().status
except (OSError, HTTPException) as error:
    sys.exit(f"keepq does not answer on port {connection.port}: {error}")
if status != 200:
    sys.exit(f"keepq's health has status {status}")
