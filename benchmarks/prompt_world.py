"""A simulated agent whose quality depends on its prompt, and a scripted model that rewrites it.

No language model takes part. A task needs up to two of twelve hidden rules, some of which are much
more common than others. Its chance of success falls with each needed rule that the prompt lacks,
with each line of bad advice that applies to it, and slightly with the prompt's length. So the
true quality of any prompt is a mean that can be computed over the whole population of tasks.
"""

import random
import re
from functools import lru_cache

import numpy as np

SEED_PROMPT = "Answer the customer's question."
RULES = 12
ADVICE = 40  # lines of bad advice that the reflector can make up
POPULATION = 4000

MISSING_RULE = 0.45  # what each of these multiplies a task's chance by
BAD_ADVICE = 0.5
EACH_LINE = 0.997
ADVICE_APPLIES = 0.12  # the share of tasks that one line of bad advice harms
SHARED_LUCK = 0.7  # the share of runs whose luck is the task's own, and the same for any prompt
TELLING_FEEDBACK = 0.6  # the share of failures for want of a rule whose feedback names it

LEARNS = 0.7  # the reflector's chance of adding a rule that the feedback names
MOST_LEARNED = 2  # in one rewrite, however many failures it is shown
ADDS_BAD_ADVICE = 0.35
DROPS_A_LINE = 0.2


class World:
    """One population of tasks."""

    def __init__(self, seed):
        self.seed = seed
        rng = np.random.default_rng([seed, 25])
        self.ease = rng.beta(9, 1, POPULATION)
        frequency = 1 / np.arange(1, RULES + 1)
        drawn = rng.choice(RULES, (POPULATION, 2), p=frequency / frequency.sum())
        used = np.arange(2) < rng.choice(3, (POPULATION, 1), p=(0.3, 0.5, 0.2))
        self.needs = ((drawn[:, :, None] == np.arange(RULES)) & used[:, :, None]).any(axis=1)
        self.harmed_by = rng.random((POPULATION, ADVICE)) < ADVICE_APPLIES
        self.chances = lru_cache(maxsize=64)(self._chances)

    def _chances(self, prompt):
        lacking = np.delete(self.needs, _numbers("Follow rule", prompt), axis=1).sum(axis=1)
        harms = self.harmed_by[:, _numbers("Prefer habit", prompt)].sum(axis=1)
        dilution = EACH_LINE ** prompt.count("\n")
        return self.ease * MISSING_RULE**lacking * BAD_ADVICE**harms * dilution

    def true_quality(self, prompt):
        return float(self.chances(prompt).mean())

    def best_quality(self):
        lines = [f"Follow rule {rule}." for rule in range(RULES)]
        return self.true_quality("\n".join([SEED_PROMPT, *lines]))

    def run(self, prompt, ticket):
        """The quality, 0 or 1, and the feedback of one run. The same run gives the same again."""
        own = random.Random(f"{self.seed} {ticket} {prompt}")
        source = random.Random(f"{self.seed} {ticket}") if own.random() < SHARED_LUCK else own
        if source.random() < self.chances(prompt)[ticket]:
            return 1.0, "Correct."
        known = _numbers("Follow rule", prompt)
        lacking = [rule for rule in np.flatnonzero(self.needs[ticket]) if rule not in known]
        if lacking and own.random() < TELLING_FEEDBACK:
            return 0.0, f"Wrong: the answer breaks rule {own.choice(lacking)}."
        return 0.0, "Wrong."

    def reflect(self, request):
        """The scripted model's reply to GEPA's reflection prompt. It follows from the request."""
        rng = random.Random(f"{self.seed} {request}")
        prompt = request.split("```")[1].strip()
        first, *lines = prompt.splitlines()
        if lines and rng.random() < DROPS_A_LINE:
            lines.pop(rng.randrange(len(lines)))
        named = _numbers("breaks rule", request)
        rng.shuffle(named)
        learned = [rule for rule in named if rng.random() < LEARNS][:MOST_LEARNED]
        lines += [f"Follow rule {rule}." for rule in learned]
        if rng.random() < ADDS_BAD_ADVICE:
            lines.append(f"Prefer habit {rng.randrange(ADVICE)}.")
        return "\n".join(["```", first, *dict.fromkeys(lines), "```"])


def _numbers(words, text):
    return sorted({int(number) for number in re.findall(rf"{words} (\d+)", text)})
