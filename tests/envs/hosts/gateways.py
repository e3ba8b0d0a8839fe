"""What stands between us and a hosted env, on loopback: a TLS gateway that wants a token, and a proxy."""

import datetime
import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_certificate(path, *names):
    """Self-signed, with its key in the same file."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")]), datetime.timedelta(1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, names)), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    return path


class Relay(socketserver.ThreadingTCPServer):
    """Notes each request's head, and passes it to one loopback port unless `refuse(head)` gives a status."""

    daemon_threads = True

    def __init__(self, target_url, certificate=None):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.heads, self.refuse = urlsplit(target_url).port, [], lambda head: None
        self.tls = certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if self.tls:
            self.tls.load_cert_chain(certificate)
        self.url = f"http{'s' * bool(self.tls)}://localhost:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        with (
            suppress(OSError),
            self.tls.wrap_socket(client, server_side=True) if self.tls else client as client,
        ):
            head = b""
            while b"\r\n\r\n" not in head and (data := client.recv(65536)):
                head += data
            self.heads.append(text := head.decode(errors="replace"))
            if status := self.refuse(text):
                return client.sendall(f"HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n".encode())
            with socket.create_connection(("127.0.0.1", self.target)) as server:
                if text.startswith("CONNECT "):
                    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    server.sendall(head)
                other = {client: server, server: client}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[source].sendall(data)
