"""The demo's space, agent and scorer, as a user would write them."""

from typing import Self

from pydantic import BaseModel, Field, model_validator

from fairtrial.demo.index import Retriever
from fairtrial.demo.pipeline import read, rerank, retrieve


class Reranker(BaseModel):
    """Skims every docstring retrieved, and hands the best few to the reader."""

    skim_words: int = Field(default=60, ge=10, le=100)
    keep: int = Field(default=10, ge=1, le=20)


class Config(BaseModel):
    """The defaults are the baseline: generous, as settings tend to be until someone measures."""

    retriever: Retriever = "words"
    top_k: int = Field(default=40, ge=1, le=50)
    reranker: Reranker | None = Reranker()
    passage_words: int = Field(default=120, ge=10, le=150)

    @model_validator(mode="after")
    def _reranker_drops_some(self) -> Self:
        if self.reranker and self.reranker.keep >= self.top_k:
            raise ValueError("a reranker that keeps all of top_k does nothing: lower keep")
        return self


def agent(config: Config, task: dict[str, str]) -> str:
    query = task["query"]
    names = retrieve(query, config.retriever, config.top_k)
    if config.reranker:
        names = rerank(query, names, config.reranker.skim_words, config.reranker.keep)
    return read(query, names, config.passage_words)


def score(task: dict[str, str], output: str) -> float:
    return float(output == task["answer"])
