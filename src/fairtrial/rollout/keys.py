"""OpenSSH Ed25519 keys: making one, signing with it, and the keys that are trusted."""

import base64
import os
import re
from collections.abc import Iterable
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from fairtrial.core.checks import names
from fairtrial.core.errors import InputError

File = str | os.PathLike[str]
Trust = File | Iterable[File]
_PUBLIC = re.compile(r"(?<!\S)ssh-ed25519[ \t]+([A-Za-z0-9+/=]{68})(?!\S)")


class NeedsPassphrase(InputError):
    pass


def make_key(file: File, *, passphrase: str | None = None) -> Path:
    """Write a new private key to `file`, and return the file of the public one beside it."""
    key, path = Ed25519PrivateKey.generate(), Path(file).expanduser()
    lock = (
        forms.BestAvailableEncryption(passphrase.encode()) if passphrase else forms.NoEncryption()
    )
    public = path.with_name(f"{path.name}.pub")
    try:
        if public.exists():
            raise FileExistsError(0, f"{public} exists")
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            stream.write(key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, lock))
        public.write_text(f"{_text(key.public_key())} fairtrial\n")
    except OSError as error:
        raise InputError(f"No key was made at {path}: {error.strerror}. Name a new file.") from None
    return public


def sign(message: str, file: File, passphrase: str | None) -> tuple[str, str]:
    """The public key and the signature, as text."""
    try:
        data = Path(file).expanduser().read_bytes()
        key = forms.load_ssh_private_key(data, passphrase.encode() if passphrase else None)
    except OSError as error:
        raise InputError(f"The key {file} cannot be read: {error.strerror}.") from None
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        if "not provided" in str(error) or "password-protected" in str(error):
            raise NeedsPassphrase(f"The key {file} needs its passphrase.") from None
        raise InputError(
            f"{file} is not an OpenSSH private key, or the passphrase is wrong. Name the file "
            "without .pub, or make one with `ssh-keygen -t ed25519`."
        ) from None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(f"{file} is not an Ed25519 key. Make one with `ssh-keygen -t ed25519`.")
    return _text(key.public_key()), base64.b64encode(key.sign(_bytes(message))).decode()


def is_signed(message: str, key: str, signature: str) -> bool:
    try:
        public = forms.load_ssh_public_key(key.encode())
        if not isinstance(public, Ed25519PublicKey):
            return False
        public.verify(base64.b64decode(signature), _bytes(message))
    except (InvalidSignature, ValueError, UnsupportedAlgorithm):
        return False
    return True


def trusted(trust: Trust) -> frozenset[str]:
    """The public keys that are given as text, or in files with one to a line."""
    keys: set[str] = set()
    for each in names("trust", trust):
        try:
            data = each.encode() if _PUBLIC.search(each) else Path(each).expanduser().read_bytes()
        except OSError as error:
            raise InputError(
                f"The trusted key {each:.200} cannot be read: {error.strerror}."
            ) from None
        wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
        lines = data.decode("utf-16" if wide else "utf-8-sig", "replace").splitlines()
        found = [m[1] for line in lines if line.strip()[:1] != "#" and (m := _PUBLIC.search(line))]
        if not found:
            raise InputError(
                f"{each} holds no ssh-ed25519 public key. Name the approver's .pub file."
            )
        keys.update(f"ssh-ed25519 {key}" for key in found)
    if not keys:
        raise InputError(
            "trust is empty, so no approval could count. Name an approver's .pub file."
        )
    return frozenset(keys)


def _text(key: Ed25519PublicKey) -> str:
    return key.public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH).decode()


def _bytes(message: str) -> bytes:
    return f"fairtrial/signature/1\0{message}".encode()
