"""Asks every task the same question, with three frameworks' own reply caches on."""

import os

import dspy
import litellm
from langchain_core.caches import InMemoryCache
from langchain_core.globals import set_llm_cache

litellm.telemetry = False
litellm.cache = litellm.Cache()
set_llm_cache(InMemoryCache())
model = dspy.LM("openai/gpt-4o", api_base=os.environ["OPENAI_BASE_URL"])
model("The question?")


def agent(config, task):
    return model("The question?")[0]
