"""Which tasks are taken for copies of each other, and which are not."""

from dataclasses import dataclass

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fairtrial.core.near_copies import near_copies

PASSAGE = "The tenant may end the lease with three months' notice. " * 20


def question(n):
    return f"What does clause {n} of the contract allow?"


@dataclass
class Row:
    id: int
    text: str


# Each makes copy `k` of question `n`.
COPIES = {
    "ids": lambda n, k: {"id": 5 * n + k, "q": question(n)},
    "short questions": lambda n, k: {"questionId": f"{n}-{k}", "q": f"q{n}"},
    "named tests": lambda n, k: {"test_name": f"lease_{n}_{k}", "q": question(n)},
    "records": lambda n, k: Row(5 * n + k, question(n)),
    "categories": lambda n, k: {"q": question(n), "category": "abcde"[k]},
    "timestamps": lambda n, k: {"q": question(n), "when": f"2025-03-0{k + 1}T10:00:00Z"},
    "labels": lambda n, k: {"q": question(n), "expected_output": k},
    "a column that some lack": lambda n, k: {"id": k, "q": question(n)} | ({"x": 1} if k else {}),
    "nested": lambda n, k: {"vars": {"q": question(n)}, "metadata": {"shard": k}},
    "on one passage": lambda n, k: {"id": k, "context": PASSAGE, "q": question(n)},
    "comments": lambda n, k: {"id": 5 * n + k, "comment": question(n), "label": n % 2},
    "plain text": lambda n, k: " " * k + question(n).upper()[: -1 if k % 2 else None],
    "chats": lambda n, k: {"id": k, "messages": [{"role": "user", "content": question(n)}]},
}

DIFFERENT = {
    "a template": lambda n: {"q": f"question {n}"},
    "plain text": lambda n: f"question {n}",
    "a system prompt": lambda n: {"system": PASSAGE, "q": f"question {n}"},
    "a document": lambda n: {"id": n, "document": PASSAGE + str(n // 5), "q": question(n % 5)},
    "a long note": lambda n: {"note": PASSAGE + str(n // 20), "q": question(n % 20)},
    "an answer": lambda n: {"q": f"question {n}", "answer": PASSAGE},
    "accounts": lambda n: {"q": question(n // 5), "account_id": n},
    "few accounts": lambda n: {"q": question(n // 2), "metadata": {"account": "ab"[n % 2]}},
    "a parameter": lambda n: {"q": question(n // 5), "city": f"city-{n % 5}"},
    "numbers": lambda n: n,
    "signs and decimals": lambda n: str((n - 100) / 10),
    "pairs of numbers": lambda n: {"a": n // 15, "b": n % 15},
    "ids and numbers": lambda n: {"id": n, "amount": n % 70},
    "ids to look up": lambda n: {"id": n, "category": "ab"[n % 2]},
    "ids and topics": lambda n: {"id": n, "topic": f"topic-{n % 20}", "region": "abc"[n % 3]},
    "ids and long topics": lambda n: {"id": n, "area": f"billing and refunds, part {n % 12}"},
    "ids and kinds of task": lambda n: {"id": n, "task": f"kind-{n % 12}"},
    "ids and notes": lambda n: {"id": n, "note": f"added in week {n % 40}"},
    "ids, a template and numbers": lambda n: {"id": n, "prompt": PASSAGE, "level": n % 40},
    "written cases": lambda n: {"case": f"A tenant owes {n} in rent", "q": question(n // 5)},
    "lists of examples": lambda n: {"examples": [n], "q": question(n // 5)},
    "seeds": lambda n: {"seed": n, "category": "abc"[n % 3]},
    "ids and templates": lambda n: {"task_id": n, "instruction": question(n % 3)},
    "translations": lambda n: {"source": f"sentence {n}", "target": "Satz"},
    "directions": lambda n: {"from": f"town {n // 15}", "to": f"town {n % 15}"},
}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_one_question_written_five_times_is_one_set(copy):
    contents = [copy(n, k) for n in range(40) for k in range(5)]
    assert near_copies(contents) == [list(range(5 * n, 5 * n + 5)) for n in range(40)]


@pytest.mark.parametrize("task", DIFFERENT.values(), ids=DIFFERENT)
def test_tasks_that_only_share_something_are_not_joined(task):
    assert near_copies([task(n) for n in range(200)]) == []


@pytest.mark.slow
@given(st.data())
def test_the_sets_are_exactly_the_planted_ones_in_any_order_and_disguise(data):
    words = st.lists(st.text("abcé", min_size=1, max_size=3), min_size=1, max_size=4).map(tuple)
    originals = data.draw(st.lists(st.tuples(words, st.integers(0, 2)), min_size=1, max_size=6))
    # One question on several accounts is a template, and then an id may be what the agent reads.
    assume(len(set(originals)) == 1 or len({question for question, _ in originals}) > 1)
    copied = [task for task in sorted(set(originals)) for _ in range(data.draw(st.integers(1, 5)))]
    planted = data.draw(st.permutations(copied))
    minor = st.dictionaries(st.sampled_from(["id", "Notes", "gold_label"]), st.integers())

    def disguised(text, account):
        text = data.draw(st.sampled_from([" ", "  ", "\n"])).join(text)
        text = data.draw(st.sampled_from([str.upper, str.title, str]))(text)
        text += data.draw(st.sampled_from(["", "?", " .", "!\n"]))
        account = data.draw(st.sampled_from([account, str(account), f"{account}.0"]))
        return {"q": text, "account": account} | data.draw(minor)

    sets = [[n for n, task in enumerate(planted) if task == original] for original in set(planted)]
    found = near_copies([disguised(*task) for task in planted])
    assert sorted(found) == sorted(copies for copies in sets if len(copies) > 1)


def test_deeply_nested_and_empty_tasks_are_compared_like_any_other():
    deep = "text"
    for _ in range(200):
        deep = [deep]
    assert near_copies([deep, [deep], deep, {}, None, {}]) == [[0, 2], [3, 5]]
