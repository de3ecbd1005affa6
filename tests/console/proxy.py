"""A reverse proxy that ends TLS, as a load balancer does."""

import ssl
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def tls_proxy(server, tls_cert, tls_key):
    """Gives its URL."""

    class Forwarder(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            added = {"X-Forwarded-Proto": "https", "X-Forwarded-For": self.client_address[0]}
            with closing(HTTPConnection("127.0.0.1", server.port)) as upstream:
                upstream.request(self.command, self.path, body, dict(self.headers) | added)
                reply = upstream.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name.lower() not in ("connection", "transfer-encoding"):
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.read())

        do_GET = do_POST = forward

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls_cert, tls_key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarder) as proxy:
        # Each thread shakes hands itself, since a browser opens connections that it never uses.
        proxy.socket = context.wrap_socket(
            proxy.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=proxy.serve_forever, args=[0.05]).start()
        try:
            yield f"https://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()
