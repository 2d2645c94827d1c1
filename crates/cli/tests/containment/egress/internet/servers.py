"""The world's servers, on every address. Each prints what a test may want to know that it saw."""

import functools
import hashlib
import http.server
import os
import socket
import socketserver
import ssl
import struct
import threading
import time


def log(line: str) -> None:
    os.write(1, f"{line}\n".encode())


class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6
    request_queue_size = 2048

    def handle_error(self, *_: object) -> None:
        """Tests break connections on purpose."""


class Web(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


class Digest(socketserver.StreamRequestHandler):
    """Speaks first, and answers only when the client has finished."""

    def handle(self) -> None:
        self.wfile.write(b"greeting\n")
        digest = hashlib.sha256(self.rfile.read()).hexdigest()
        self.wfile.write(digest.encode())


class SlowSink(socketserver.StreamRequestHandler):
    """Finishes its own side at once, and reads late."""

    def handle(self) -> None:
        self.request.shutdown(socket.SHUT_WR)
        time.sleep(0.3)
        log(f"sunk {self.rfile.readline().decode().strip()} {len(self.rfile.read())}")


class Reset(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        self.request.recv(1)
        self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.request.close()


class Echo(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        while data := self.request.recv(65536):
            self.request.sendall(data)


def serve(port: int, handler: object, tls: ssl.SSLContext | None = None) -> None:
    server = Server(("::", port), handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever).start()


def main() -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("site.pem", "site.key")
    tls.sni_callback = lambda _socket, name, _context: log(f"hello {name}")
    web = functools.partial(Web, directory="www")
    datagrams = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    datagrams.bind(("::", 443))
    serve(80, web)
    serve(443, web, tls)
    serve(8443, web, tls)
    serve(7001, SlowSink)
    serve(7002, Reset)
    serve(7003, Echo)
    serve(7000, Digest)
    while True:
        data, sender = datagrams.recvfrom(100)
        log(f"datagram {data.decode()}")
        datagrams.sendto(data, sender)


main()
