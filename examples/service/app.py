"""The spelling helper as a service. examples/README.md takes it from study to adoption."""

import os
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Query
from study import STORE, Config, correct

import fairtrial as ft

ADOPTED = Path("adopted.json")  # from `fairtrial adopt --write`, for when the store is down

rollout = ft.Rollout(
    STORE,
    study="spelling",
    scope="eu",
    trust=["approver.pub"],
    fallback=Config(),
    adopted=ADOPTED if ADOPTED.exists() else None,
)


@asynccontextmanager
async def lifespan(app):
    with rollout:  # at the end, it writes what is still waiting
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/correct")
def suggest(user: str, typed: str):
    with rollout.assign(user) as turn:
        word = correct(turn.config, {"typed": typed})
    served = {"arm": turn.arm, "config": turn.config, "worker": os.getpid()}
    return {"word": word, "turn": turn.id, **served}


@app.post("/feedback")
def feedback(turn: str, quality: float = Query(ge=0, le=1)):
    return {"kept": rollout.report(turn, quality=quality)}
