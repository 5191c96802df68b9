"""A site trusts the root in its kit, and no authority that its operating system trusts."""

import datetime
import socket
import ssl
import threading

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import wardround

PEM = serialization.Encoding.PEM


def write_identity(file, authority, common_names):
    """A server's certificate and key, signed by the authority of a folder of kits."""
    issuer = x509.load_pem_x509_certificate(authority.read_bytes())
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = [x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "A stranger")]
    subject += [x509.NameAttribute(x509.NameOID.COMMON_NAME, name) for name in common_names]
    day = datetime.timedelta(days=1)
    certificate = x509.CertificateBuilder(
        issuer.subject, x509.Name(subject), key.public_key(), 1, now - day, now + day
    ).sign(serialization.load_pem_private_key(authority.read_bytes(), None), hashes.SHA256())
    private = key.private_bytes(
        PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    file.write_bytes(certificate.public_bytes(PEM) + private)
    return file


@pytest.mark.parametrize(
    ("authority", "common_names"),
    [
        ("system", ["coordinator"]),
        ("system", []),
        ("kits", []),
        ("kits", ["someone"]),
        ("kits", ["coordinator", "someone"]),
    ],
)
def test_a_site_says_nothing_to_a_foreign_coordinator(
    toy, tmp_path, monkeypatch, authority, common_names
):
    foreign = wardround.provision(toy.study, "127.0.0.1", toy.port, tmp_path / "system")
    monkeypatch.setenv("SSL_CERT_FILE", str(foreign["a"] / "rootCA.pem"))
    assert len(ssl.create_default_context().get_ca_certs()) == 1
    context, heard = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    signer = tmp_path / authority / "authority.pem"
    context.load_cert_chain(write_identity(tmp_path / "stranger.pem", signer, common_names))

    def listen(server):
        try:
            with context.wrap_socket(server.accept()[0], server_side=True) as connection:
                heard.append(connection.recv(100))
        except OSError:
            heard.append(b"")

    with socket.create_server(("127.0.0.1", toy.port)) as server:
        thread = threading.Thread(target=listen, args=[server], daemon=True)
        thread.start()
        site = toy.join("a")
        thread.join()
        assert heard == [b""]
        with pytest.raises(wardround.InputError, match="no certificate of this kit's study"):
            site.result()
