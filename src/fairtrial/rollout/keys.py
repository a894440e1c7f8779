"""OpenSSH Ed25519 keys: making one, signing with it, and reading the keys that are trusted."""

import base64
import logging
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from fairtrial.core.checks import names
from fairtrial.core.encoding import detect_encoding
from fairtrial.core.errors import InputError
from fairtrial.rollout.key_lines import PUBLIC_KEY, KeyLine, parse_line

File = str | os.PathLike[str]
Trust = File | Iterable[File]  # public keys, each as a file or as its text

_logger = logging.getLogger("fairtrial.rollout")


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


def public_key_of(file: File, passphrase: str | None) -> str:
    """Returns the public key, as text, of the private key in `file`."""
    return _public_text(_load_private_key(file, passphrase))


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


def trusted(
    trust: Trust, *, on_error: Callable[[InputError], None] | None = None
) -> frozenset[str]:
    """Returns the public keys that are given as text, or in files with one to a line.

    A line that gives no trust (see `key_lines.py`) is left out and logged. It is an `InputError`
    if a source cannot be read or no key is left. With `on_error`, that is passed to it instead.
    """
    errors = []
    lines: list[tuple[str, KeyLine]] = []
    for source in names("trust", trust):
        try:
            lines += _key_lines_in(source)
        except InputError as error:
            errors.append(error)

    revoked = {line.key for _, line in lines if line.revokes}
    public_keys = frozenset(line.key for _, line in lines if not line.refusal) - revoked
    refusals = [f"The key on {place} {line.refusal}." for place, line in lines if line.refusal]
    if public_keys:
        for refusal in refusals:
            _logger.warning("%s It is not trusted.", refusal)
    elif refusals:
        errors.append(InputError(f"{' '.join(refusals)} No key is left to trust. Name another."))
    elif not errors:
        message = "trust is empty, so no approval could count. Name an approver's .pub file."
        errors.append(InputError(message))

    for problem in errors:
        if on_error is None:
            raise problem
        on_error(problem)
    return public_keys


def _key_lines_in(source: str) -> list[tuple[str, KeyLine]]:
    """Returns each line that has a key, with its place as a message would name it."""
    name = "the text in trust" if PUBLIC_KEY.search(source) else source
    lines = []
    for number, text in enumerate(_read_source(source).splitlines(), start=1):
        line = parse_line(text, now=time.time())
        if line is not None:
            lines.append((f"line {number} of {name}", line))
    if not lines:
        raise InputError(
            f"{source} holds no ssh-ed25519 public key. Name the approver's .pub file."
        )
    return lines


def _read_source(source: str) -> str:
    """Returns `source` itself if it holds a key, or else the text of the file that it names."""
    if PUBLIC_KEY.search(source):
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
