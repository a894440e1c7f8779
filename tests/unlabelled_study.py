"""A study on unlabelled inputs whose right answers the tests know, and a person who knows them."""

import csv
import json
import random
from typing import Literal

from pydantic import BaseModel

import fairtrial as ft

# How often each model answers otherwise than the large one, and how often it is then wrong.
MODELS = {"large": (0, 0), "small": (0.2, 0.5), "twin": (0.004, 1), "poor": (0.4, 1)}


class Config(BaseModel):
    model: Literal["large", "small", "twin", "poor"] = "large"


def agent(config, task):
    ft.charge(cost_usd=0.01 if config.model == "large" else 0.002)
    number = int(task["number"])
    differs, wrong = MODELS[config.model]
    draws = random.Random(f"{config.model} {number}")
    if draws.random() >= differs:
        return str(2 * number if number % 10 else 0)
    if number % 10:
        return f"={number}" if draws.random() < wrong / 5 + (wrong == 1) else f"+{2 * number}"
    return f"={number}" if draws.random() < wrong else f"+{2 * number}"


def quality(task, output):
    return output.lstrip("'+") == str(2 * int(task["number"]))


def score(task, output):
    return output.lstrip("+") == task["answer"]


def judge(task, first, second):
    ft.charge(cost_usd=0.5)
    return quality(task, first), quality(task, second)


def right(task, first, second):
    answers = {(1, 0): "first", (0, 1): "second", (1, 1): "both", (0, 0): "neither"}
    return answers[quality(task, first), quality(task, second)]


def inputs(count=700):
    return [{"number": number} for number in range(1000, 1000 + count)]


def labelled(count=40):
    return [{"number": number, "answer": str(2 * number)} for number in range(1, count + 1)]


def build(store, held_out=None, **options):
    defaults = {"agent": agent, "margin": 0.1, "budget": ft.Budget(usd=500), "name": "doubling"}
    held_out = held_out or ft.Unlabelled(inputs(), labels=40)
    return ft.Study(baseline=Config(), held_out=held_out, store=store, **defaults | options)


def read_sheet(file):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def write_sheet(file, rows):
    with file.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return file


def answered(rows):
    return [
        row | {"right": right(json.loads(row["input"]), row["first"], row["second"])}
        for row in rows
    ]
