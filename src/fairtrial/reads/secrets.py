"""Tells credentials from settings, so that no digest is ever taken of a credential.

Both mistakes do harm. A digest of a weak password can be guessed from the store, and rotating the
password would cost a proof. But `PROMPT_KEY=support-v2` selects a prompt, and taking it for a
secret would hide an edit. So the name and the value are both consulted:

- `DB_PASSWORD`, `OPENAI_API_KEY` and `SLACK_TOKEN` are credentials whatever they hold.
- Any other `*_KEY`, and the likes of `STOP_TOKEN`, are credentials only if they look random.
- Any value loses what is shaped like a key, and a URL loses its password.
"""

import re

from fairtrial.core.text import without_known_secrets

MASK = "[secret]"


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


_ALWAYS = _set_of("""
    password passwd pass pwd passphrase secret secrets credential credentials apikey auth
    authorization bearer cookie jwt pat signature sig
""")
_OF_CREDENTIAL = _set_of("""
    api access account admin anthropic app auth aws azure bearer client cohere deploy encryption
    gemini google groq hmac langfuse licence license master mistral openai openrouter private
    provider public refresh secret service session signing ssh stripe subscription
""")
_OF_TEXT = _set_of("""
    answer bos cls end eos mask max min pad prefix prompt sep separator special start stop
    suffix unk
""")
_SUFFIXES = frozenset({"id", "header", "json", "b64", "base64", "value", "dev", "prod", "test"})

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SHAPES = re.compile(
    r"\b(?:sk|pk|rk)[-_][\w*-]{12,}|\b(?:gh[pousr]|hf|gsk)_\w{16,}|\bxox[a-z]-[\w-]{10,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}|\bAIza[\w-]{30,}|\beyJ[\w-]+\.eyJ[\w-]+\.[\w-]+"
    r"|(?<=Bearer )[\w.~+/=-]{12,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
)
_URL_USER = re.compile(r"(?<=://)[^/\s'\"]*@")
_URL_PARAMETER = re.compile(r"(?<=[?&;])(?P<name>[\w-]+)(?P<between>=)(?P<value>[^&;\s'\"]*)")
_ASSIGNMENT = re.compile(
    r"(?<![\w-])(?P<name>[\w-]+)(?P<between>[\"']?[ \t]*[:=][ \t]*)"
    r"(?P<value>\"[^\"\n]*\"|'[^'\n]*'|[^\s,;{}\[\]()\"']+(?=[ \t]*(?:#.*)?\r?$))",
    re.MULTILINE,
)


def is_secret(name: str, value: str, *, is_variable: bool = False) -> bool:
    """Whether a value that goes by this name is a credential.

    In a file, "token" is as likely to be a word of a text, so there it needs more than its name.
    """
    words = _words(name)
    if not words:
        return False
    *before, last = words
    if last in _ALWAYS and (is_variable or last not in ("pass", "sig", "signature", "pat")):
        return True
    if last in ("key", "keys", "token") and before and before[-1] in _OF_CREDENTIAL:
        return True
    if last == "token" and is_variable and _OF_TEXT.isdisjoint(before):
        return True
    return may_be_secret(name) and _looks_random(value)


def may_be_secret(name: str) -> bool:
    """Whether any word of the name is one that credentials go by."""
    return any(word in _ALWAYS or word in ("key", "keys", "token") for word in _words(name))


def is_client_key(value: str) -> bool:
    """Whether a metered client has used the value as its credential."""
    return value != MASK and without_known_secrets(value) == MASK


def without_shapes(text: str) -> str:
    """`text` without what is shaped like a credential, whatever its name."""
    text = _SHAPES.sub(MASK, text)
    if "://" in text:
        text = _URL_PARAMETER.sub(_masked_assignment, _URL_USER.sub("", text))
    return text


def without_settings(text: str) -> str:
    """A file of settings or a script, without the values of its credentials."""
    return without_shapes(_ASSIGNMENT.sub(_masked_assignment, text))


def without_variables(text: str) -> str:
    """A `.env` file without its credentials, which go by the rules for variables."""
    lines = []
    for line in text.splitlines():
        name, _, value = line.removeprefix("export ").partition("=")
        if not is_secret(name.strip(), value.strip(" '\""), is_variable=True):
            lines.append(line)
    return without_shapes("\n".join(lines))


def _masked_assignment(match: re.Match[str]) -> str:
    if is_secret(match["name"], match["value"].strip("'\"")):
        return f"{match['name']}{match['between']}{MASK}"
    return match[0]


def _words(name: str) -> list[str]:
    words = [word.lower() for word in _WORD.findall(name)]
    while len(words) > 1 and words[-1] in _SUFFIXES:
        words.pop()
    return words


def _looks_random(value: str) -> bool:
    """Whether some stretch of the value is long, and alternates as no word or version does."""
    if _SHAPES.search(value) or value.startswith("sk-"):
        return True
    if any(map(str.isspace, value)):
        return False
    for stretch in re.findall(r"[A-Za-z0-9+/]{8,}", value):
        pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", stretch)
        if len(pieces) >= 4 and len(stretch) < 3.5 * len(pieces):
            return True
        if re.fullmatch(r"[0-9a-fA-F]{12,}", stretch):
            return True
    return False
