"""Tells a model call from a run's other requests, such as those of its tools.

Both mistakes do harm: a model call that is missed is free, and a tool's request that is taken for
one has no price and stops the study. So the less is known of the host, the more the path must say:

    a known provider       any POST but those that are known to be free
    a configured server    any path of a model API; it is named in a base URL variable, or the
                           request comes from a model SDK or names a model
    any other host         only paths that nothing but a model API has
"""

import os
import re
from urllib.parse import urlsplit

_PROVIDERS = re.compile(
    r"""
    (.+\.)?(
        api\.(openai|anthropic|deepseek|groq|cohere|voyageai)\.com
      | api\.(mistral|x|together|fireworks|perplexity|cerebras|cohere|moonshot|sambanova|z)\.ai
      | api\.together\.xyz | api\.deepinfra\.com | openrouter\.ai | router\.huggingface\.co
      | openai\.azure\.com | (services|models)\.ai\.azure\.com
      | (generativelanguage|([\w-]+-)?aiplatform)\.googleapis\.com
      | bedrock-runtime\.[\w-]+\.amazonaws\.com
    )
    """,
    re.VERBOSE,
)
_FREE_AT_PROVIDERS = re.compile(
    r"[/:](count[_-]?tokens|computeTokens|input_tokens|tokenize|moderations|files|uploads?"
    r"|conversations|traces|vector_stores|cancel|oauth|token)(/|$)",
    re.IGNORECASE,
)
_ONLY_MODEL_APIS = re.compile(
    r"(/chat/completions|:(stream)?generateContent|:(batchE|e)mbedContents?)/?$", re.IGNORECASE
)
_MODEL_APIS = re.compile(
    r"/(completions|responses(/compact)?|messages|embeddings|rerank|batches|videos"
    r"|images/(generations|edits|variations)|audio/(speech|transcriptions|translations)"
    r"|v1beta/(interactions|cachedContents)|model/.+/(invoke|converse)[\w-]*)/?$|:(stream)?(raw)?predict\w*$",
    re.IGNORECASE,
)
_BASE_URL_VARIABLE = re.compile(
    r"(\w+_)?(OPENAI|ANTHROPIC|GEMINI|VERTEX|AZURE|OPENROUTER|LITELLM|MISTRAL|GROQ|DEEPSEEK|XAI)"
    r"\w*_(BASE_URL|API_BASE|ENDPOINT)"
)
_NAMES_A_MODEL = re.compile(rb'"model"\s*:\s*"|name="model"')  # in JSON, or in a form
_OWN_PROXY = re.compile(r"127\.0\.0\.1:\d+/[0-9a-f]{32}/[A-Z_]+/")
_DEFAULT_PORT = re.compile(r":(80|443)$")


def is_model_call(host: str, path: str, *, from_sdk: bool = False, body: bytes = b"") -> bool:
    """Whether a POST to `host`, which may have a port, is one that a model's provider bills."""
    host = _DEFAULT_PORT.sub("", host.lower())
    if _OWN_PROXY.match(host + path):  # it makes the call that is billed, and meters that
        return False
    if _ONLY_MODEL_APIS.search(path):
        return True
    if _PROVIDERS.fullmatch(host):
        return _FREE_AT_PROVIDERS.search(path) is None
    if not _MODEL_APIS.search(path):
        return False
    return from_sdk or _NAMES_A_MODEL.search(body) is not None or _is_configured(host)


def configured_base_urls() -> list[str]:
    """The values of the variables that name a model provider's base URL."""
    names = filter(_BASE_URL_VARIABLE.fullmatch, list(os.environ))
    return [os.environ.get(name, "") for name in names]


def _is_configured(host: str) -> bool:
    for base_url in configured_base_urls():
        configured = urlsplit(base_url).netloc.rpartition("@")[2]
        if _DEFAULT_PORT.sub("", configured.lower()) == host:
            return True
    return False
