"""OpenSSH Ed25519 keys: making one, signing with it, and reading the keys that are trusted."""

import base64
import os
import re
from collections.abc import Iterable
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from fairtrial.core.checks import names
from fairtrial.core.errors import InputError
from fairtrial.readers.text import detect_encoding

File = str | os.PathLike[str]
Trust = File | Iterable[File]  # public keys, each as a file or as its text

# A key may stand anywhere in a line, as it does in .pub, authorized_keys and allowed_signers files.
_PUBLIC_KEY = re.compile(r"(?<!\S)ssh-ed25519[ \t]+([A-Za-z0-9+/=]{68})(?!\S)")


class NeedsPassphrase(InputError):
    """The private key is encrypted, and no passphrase was given."""


def make_key(file: File, *, passphrase: str | None = None) -> Path:
    """Writes a new private key to `file`, and returns the file of the public one beside it."""
    private_file = Path(file).expanduser()
    public_file = private_file.with_name(f"{private_file.name}.pub")
    key = Ed25519PrivateKey.generate()
    encryption: serialization.KeySerializationEncryption = serialization.NoEncryption()
    if passphrase:
        encryption = serialization.BestAvailableEncryption(passphrase.encode())
    try:
        if public_file.exists():
            raise FileExistsError(0, f"{public_file} exists")
        private_file.parent.mkdir(parents=True, exist_ok=True)
        with open(private_file, "xb", opener=_open_for_owner_only) as stream:
            stream.write(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, encryption))
        public_file.write_text(f"{_public_text(key)} fairtrial\n")
    except OSError as error:
        raise InputError(
            f"No key was made at {private_file}: {error.strerror}. Name a new file."
        ) from None
    return public_file


def sign(message: str, file: File, passphrase: str | None) -> tuple[str, str]:
    """Signs with the private key in `file`. Returns the public key and the signature, as text."""
    key = _load_private_key(file, passphrase)
    signature = key.sign(_signed_bytes(message))
    return _public_text(key), base64.b64encode(signature).decode()


def is_signed(message: str, key: str, signature: str) -> bool:
    """Says whether the public `key` signed `message`. Anything malformed gives False."""
    try:
        public_key = serialization.load_ssh_public_key(key.encode())
        if not isinstance(public_key, Ed25519PublicKey):
            return False
        public_key.verify(base64.b64decode(signature), _signed_bytes(message))
    except (InvalidSignature, ValueError, UnsupportedAlgorithm):
        return False
    return True


def trusted(trust: Trust) -> frozenset[str]:
    """Returns the public keys that are given as text, or in files with one to a line."""
    public_keys: set[str] = set()
    for source in names("trust", trust):
        public_keys.update(_public_keys_in(source))
    if not public_keys:
        raise InputError(
            "trust is empty, so no approval could count. Name an approver's .pub file."
        )
    return frozenset(public_keys)


def _public_keys_in(source: str) -> list[str]:
    public_keys = []
    for line in _read_source(source).splitlines():
        match = _PUBLIC_KEY.search(line)
        if match and not line.strip().startswith("#"):
            public_keys.append(f"ssh-ed25519 {match[1]}")
    if not public_keys:
        raise InputError(
            f"{source} holds no ssh-ed25519 public key. Name the approver's .pub file."
        )
    return public_keys


def _read_source(source: str) -> str:
    """Returns `source` itself if it holds a key, or else the text of the file that it names."""
    if _PUBLIC_KEY.search(source):
        return source
    try:
        data = Path(source).expanduser().read_bytes()
    except OSError as error:
        raise InputError(
            f"The trusted key {source:.200} cannot be read: {error.strerror}."
        ) from None
    # A key is ASCII, so a wrong guess at a code page can garble only the comments.
    codec, _ = detect_encoding(data)
    return data.decode(codec, "replace")


def _load_private_key(file: File, passphrase: str | None) -> Ed25519PrivateKey:
    try:
        data = Path(file).expanduser().read_bytes()
        password = passphrase.encode() if passphrase else None
        key = serialization.load_ssh_private_key(data, password)
    except OSError as error:
        raise InputError(f"The key {file} cannot be read: {error.strerror}.") from None
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        # The library has no error class for a missing passphrase, and words it in two ways.
        if "not provided" in str(error) or "password-protected" in str(error):
            raise NeedsPassphrase(f"The key {file} needs its passphrase.") from None
        raise InputError(
            f"{file} is not an OpenSSH private key, or the passphrase is wrong. Name the file "
            "without .pub, or make one with `ssh-keygen -t ed25519`."
        ) from None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(f"{file} is not an Ed25519 key. Make one with `ssh-keygen -t ed25519`.")
    return key


def _open_for_owner_only(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)


def _public_text(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def _signed_bytes(message: str) -> bytes:
    """Adds a prefix, so that what a key has signed for another purpose cannot be an approval."""
    return f"fairtrial/signature/1\0{message}".encode()
