"""Loopback token services of AWS, Google and Entra, which the makers' real SDKs sign in to with dummy credentials."""

import base64
import datetime
import functools
import ipaddress
import json
import secrets
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_PROOF = "dummy-proof-of-identity"


class TokenService(HTTPServer):
    """Issues tokens that last `lifetime` seconds. It refuses the next `refusals` sign-ins, and waits at `gate`."""

    def __init__(self, cloud, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.cloud, self.lifetime, self.refusals = cloud, 3600, 0
        self.gate, self.has_caller = threading.Event(), threading.Event()
        self.gate.set()
        #: By token: when it expires, what it is for, and for AWS the key pair that comes with it.
        self.issued = {}
        self.env = getattr(self, f"_{cloud}_env")(f"127.0.0.1:{self.server_address[1]}", folder)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # The inherited method looks up the host's name.
        self.server_address = self.socket.getsockname()

    def stop(self):
        self.shutdown()
        self.server_close()

    def admits(self):
        if not self.gate.is_set():
            self.has_caller.set()
            self.gate.wait(20)
        self.refusals -= 1
        return self.refusals < 0

    def expire_all(self):
        """As if the machine had slept, or its clock were slow: the client still thinks that its token is good."""
        for grant in self.issued.values():
            grant["expires"] = 0

    def accepts(self, token, scope):
        grant = self.issued.get(token)
        return bool(grant) and grant["scope"] == scope and time.time() < grant["expires"]

    def secrets(self):
        return [*self.issued, *(grant["secret"] for grant in self.issued.values())]

    def issue(self, scope):
        token = f"dummy/{secrets.token_hex(20)}+=="
        keys = {"key_id": f"ASIADUMMY{secrets.token_hex(6).upper()}", "secret": secrets.token_hex(20)}
        self.issued[token] = {"expires": time.time() + self.lifetime, "scope": scope, **keys}
        return token

    def _aws_env(self, address, _):
        return {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://{address}/role",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN": _PROOF,
        }

    def _google_env(self, address, folder):
        account = {"type": "service_account", "client_email": "dummy@example.invalid", "project_id": "dummy"}
        account |= {"private_key": _private_pem().decode(), "token_uri": f"http://{address}/token"}
        (folder / "account.json").write_text(json.dumps(account))
        return {"GOOGLE_APPLICATION_CREDENTIALS": str(folder / "account.json")}

    def _entra_env(self, address, folder):
        """Entra's SDK insists on HTTPS."""
        (folder / "tls.pem").write_bytes(_certificate_pem() + _private_pem())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "tls.pem")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        (folder / "federated").write_text(_PROOF)
        return {
            "AZURE_AUTHORITY_HOST": f"https://{address}",
            "AZURE_TENANT_ID": "dummy-tenant",
            "AZURE_CLIENT_ID": "dummy-client",
            "AZURE_FEDERATED_TOKEN_FILE": str(folder / "federated"),
            "REQUESTS_CA_BUNDLE": str(folder / "tls.pem"),
        }


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        return

    def do_GET(self):
        if not self.server.admits() or self.headers["authorization"] != _PROOF:
            return self._send(403, {"Code": "AccessDenied"})
        grant = self.server.issued[token := self.server.issue("bedrock")]
        expiry = datetime.datetime.fromtimestamp(grant["expires"], datetime.UTC).isoformat()
        keys = {"AccessKeyId": grant["key_id"], "SecretAccessKey": grant["secret"]}
        return self._send(200, {**keys, "Token": token, "Expiration": expiry})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        if not self.server.admits():
            return self._send(400, {"error": "invalid_grant", "error_description": "The account is disabled."})
        if self.server.cloud == "google":
            signed, _, signature = form["assertion"].rpartition(".")
            _key().public_key().verify(_decode(signature), signed.encode(), padding.PKCS1v15(), hashes.SHA256())
            scope = json.loads(_decode(signed.partition(".")[2]))["scope"]
        else:
            assert (self.path, form["client_assertion"]) == ("/dummy-tenant/oauth2/v2.0/token", _PROOF)
            scope = form["scope"]
        token = self.server.issue(scope)
        return self._send(200, {"access_token": token, "token_type": "Bearer", "expires_in": self.server.lifetime})

    def _send(self, status, body):
        data = json.dumps(body).encode()
        self.send_response_only(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


def _decode(text):
    return base64.urlsafe_b64decode(text + "==")


@functools.cache
def _key():
    return rsa.generate_private_key(65537, 2048)


def _private_pem():
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return _key().private_bytes(*form)


def _certificate_pem():
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "dummy")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, _key().public_key(), 1, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    return builder.add_extension(address, False).sign(_key(), hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
