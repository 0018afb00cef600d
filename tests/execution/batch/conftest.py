from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@pytest.fixture
def make_proxy(tmp_path, monkeypatch):
    """Write a certificate with its key, as a grid proxy has them, and name it in X509_USER_PROXY."""

    def write_proxy(hours=12, name="proxy"):
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        subject = x509.Name.from_rfc4514_string("CN=test")
        certificate = x509.CertificateBuilder(
            subject, subject, key.public_key(), 1, now - timedelta(days=2), now + timedelta(hours=hours)
        ).sign(key, hashes.SHA256())
        pem, path = serialization.Encoding.PEM, tmp_path / name
        path.touch(0o600)
        path.write_bytes(
            certificate.public_bytes(pem)
            + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        monkeypatch.setenv("X509_USER_PROXY", str(path))
        return path

    return write_proxy
