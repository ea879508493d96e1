"""No private key is committed. In a fixture, NAME.key.seed holds the words from which NAME.key is made."""

from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def key_from(words):
    return Ed25519PrivateKey.from_private_bytes(sha256(words.encode()).digest())


def grow_keys(folder):
    for seed in folder.rglob("*.key.seed"):
        key = key_from(seed.read_text("utf-8"))
        (path := seed.with_suffix("")).touch(0o600)
        path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
