"""Makes certificates with the `openssl` program. The keys are elliptic, which is quick."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import grpc


@dataclass(frozen=True)
class Identity:
    """Two PEM files."""

    certificate: Path
    key: Path


class Authority:
    """A certificate authority. Its files, and those that it issues, lie in `folder`."""

    def __init__(self, folder, name="authority"):
        self.folder, self.name = Path(folder), name
        self.identity = self._issue("root", "-addext", "basicConstraints=critical,CA:TRUE")
        self.certificate = self.identity.certificate

    def server(self, name="server", hosts="DNS:localhost,IP:127.0.0.1"):
        return self._sign(name, "extendedKeyUsage=serverAuth", f"subjectAltName={hosts}")

    def client(self, name="client"):
        return self._sign(name, "extendedKeyUsage=clientAuth")

    def _sign(self, name, *extensions):
        flags = ["-CA", self.identity.certificate, "-CAkey", self.identity.key]
        for extension in ("basicConstraints=critical,CA:FALSE", *extensions):
            flags += ["-addext", extension]
        return self._issue(name, *flags)

    def _issue(self, name, *flags):
        stem = f"{self.name}-{name}"
        made = Identity(self.folder / f"{stem}.pem", self.folder / f"{stem}.key")
        command = ["openssl", "req", "-config", "/dev/null", "-x509", "-days", "2", "-noenc"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={stem}"]
        command += ["-out", made.certificate, "-keyout", made.key, *flags]
        subprocess.run(command, check=True, capture_output=True)
        return made


def credentials(authority, identity=None):
    """For grpcio."""
    files = (identity.key, identity.certificate) if identity else ()
    return grpc.ssl_channel_credentials(*(f.read_bytes() for f in (authority.certificate, *files)))
