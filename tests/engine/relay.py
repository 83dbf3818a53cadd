"""A relay in front of a registry, which spoils the transfer of layers while `fault` is set."""

import http.client
import threading
from contextlib import contextmanager

from servers import Handler, serve

_LAYER = 1 << 20  # manifests and configurations are smaller


class _Relay(Handler):
    def relay(self):
        server, fault = self.server, self.server.fault
        body = self.request_body()
        if fault and len(body) > _LAYER:
            return None if fault == "cut" else self.send_error(fault)
        upstream = http.client.HTTPConnection(server.upstream)
        del self.headers["Transfer-Encoding"]
        headers = {name: ", ".join(self.headers.get_all(name)) for name in self.headers}
        upstream.request(self.command, self.path, body, headers)
        with upstream.getresponse() as response:
            content = response.read()
        upstream.close()
        fault = fault if len(content) > _LAYER or response.status == 206 else None
        if isinstance(fault, int):
            return self.send_error(fault)
        self.send_response(response.status)
        for name, value in response.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        spoilt = {"wrong": content[:-99] + bytes(99), "cut": content[:99], "stall": content[:99]}
        self.wfile.write(spoilt.get(fault, content))
        if fault == "stall":
            server.stalled.set()
            self.rfile.read()
        return None

    do_GET = do_HEAD = do_POST = do_PATCH = do_PUT = relay

    def request_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)


@contextmanager
def relay(upstream):
    """A fault is a status, `cut`, `wrong` or `stall`."""
    with serve() as server:
        server.RequestHandlerClass, server.upstream = _Relay, upstream
        server.host, server.fault = server.url.removeprefix("http://"), None
        server.stalled = threading.Event()
        yield server
