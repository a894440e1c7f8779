"""Which configs get their next rung of tasks.

As in successive halving, the rungs share the spend, so that a wrong belief can starve neither
newcomers nor leaders. Within a rung, the tasks go to whichever config promises the most.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from fairtrial.search.policies.worth.board import Board
from fairtrial.search.policies.worth.kernel import Floats
from fairtrial.search.policies.worth.race import METRIC, QUALITY
from fairtrial.search.policies.worth.reuse import Reuse

RUN = 0.03  # of the baseline's bill: no run is quite free
_TILT = 0.6  # rung k's share of the spend goes with 1 / k to this power
_GREED = 0.15  # how far a rung's best value bends those shares
_THRIFT = 0.4  # how much a leg gains by being paid for already
_NEW = 0.05  # the weight of a config that is untried: most turn out to be twins or worthless
_TWIN, _SAME = 0.1, 0.1  # the weights of a lane with a deeper twin, and with a deeper double
_CONFIRMED = 50  # tasks
_CONTENDER = 0.1  # of the best hope in the race, which a config must have to get tasks
_HUMILITY, _WIDEST = 0.05, 0.4  # the chance that the belief is wrong; the variance of a change then
_CROWDING = 0.7


class Leg(NamedTuple):
    place: int  # on the board
    start: int
    stop: int
    paid_share: float


def best_legs(
    board: Board, reuse: Reuse, used: Floats, *, by_dollars: bool, least: float
) -> Iterator[Leg]:
    """Legs by falling urgency, for configs whose hope is at least `least`.

    `used` is what each rung has taken so far, in runs of the baseline.
    """
    race, tried = board.race, len(board.lanes)
    start = np.zeros(len(board.points), dtype=np.intp)
    start[:tried] = [lane.asked for lane in board.lanes]
    rung = np.minimum(np.searchsorted(race.rungs, start, side="right"), len(race.rungs) - 1)
    stop = np.array(race.rungs)[rung]
    tasks = np.maximum(stop - start, 1)
    paid = reuse.share(reuse.patterns(board.points, stop))
    price = tasks * (board.belief.bill * paid + RUN if by_dollars else 1.0)

    value = _information(board, start, tasks, least) / (paid + RUN if by_dollars else 1) ** _THRIFT
    value[:tried] *= _novelty(board, start[:tried])
    value[:tried] *= [lane.asked == len(lane.tasks) < race.problem.tasks for lane in board.lanes]
    value[tried:] *= _NEW
    value[0] = 0

    used, shares = used.copy(), np.arange(1.0, len(used) + 1) ** -_TILT
    while value.max() > 0:
        tops = np.full(len(used), 1e-300)
        np.maximum.at(tops, rung, value)
        # Rounded, so that the last digits, in which processors differ, decide nothing.
        best = (value / tops[rung]).round(6) == 1
        urgency = best * value**_GREED * shares[rung] / (used[rung] + price / 2)
        place = int(np.argmax((urgency / urgency.max()).round(6)))
        yield Leg(place, int(start[place]), int(stop[place]), float(paid[place]))
        used[rung[place]] += price[place]
        # What it will show of its neighbours need not be bought twice in one round.
        value *= 1 - _CROWDING * board.alike_to(place)
        if place < tried:
            value[:tried] *= (1 - board.belief.twins[place]).clip(0)
        value[place] = 0


def _information(board: Board, start: Any, tasks: Any, least: float) -> Floats:
    """Each config's hope, times the share of the doubt about it that its next leg removes."""
    worths, luck = board.worths, board.belief.luck
    leader, doubt = worths.leader, np.maximum(worths.doubt, 1e-12)
    floor, least = least, max(least, _CONTENDER * worths.hope[: len(board.lanes)].max())
    hope = np.where(worths.hope >= least, worths.hope, 0)
    leaders = luck / start[leader]
    own = np.maximum(doubt - leaders, doubt / 4)
    value: Floats = hope * own**2 / (own + luck / tasks) / doubt
    # The leader's own leg helps to settle every challenge.
    removed = leaders * tasks[leader] / (start[leader] + tasks[leader])
    value[leader] = (hope * np.minimum(removed / doubt, 1)).max()
    tried = len(board.lanes)
    if board.race.problem.goal.minimize:
        removes = (tasks / (start + tasks))[:tried]
        value[:tried] += _second_chance(board, start[:tried], floor) * removes
    # Even unchallenged, it must show that it is worth the held-out tasks, and what a run can cost.
    if start[leader] < _CONFIRMED:
        value[leader] = max(value[leader], worths.expected[leader] / 10, 1e-6)
    return value


def _second_chance(board: Board, start: Any, least: float) -> Floats:
    """The hope of each lane by its own runs alone, in case a few odd tasks misled the belief."""
    race, worths, goal = board.race, board.worths, board.race.problem.goal
    rows = [lane.row for lane in board.lanes]
    level = np.minimum(race.level[rows], race.level[0])
    change = race.means[rows, level, QUALITY] - race.means[0, level, QUALITY]
    error, best = np.sqrt(_WIDEST / np.maximum(start, 1)), worths.expected[worths.leader]
    hope = (worths.gain[: len(rows)] - best) * ndtr((change + goal.margin / 4) / error)
    hope[worths.leader] = best * ndtr(-(change + goal.margin) / error)[worths.leader]
    return np.asarray(np.where(_HUMILITY * hope >= least, _HUMILITY * hope, 0))


def _novelty(board: Board, start: Any) -> Floats:
    """Tasks that a lane's twin has run already would show little that is new."""
    rows = [lane.row for lane in board.lanes]
    means, level = board.race.means[rows][:, :, : METRIC + 1], board.race.level[rows]
    own = means[np.arange(len(rows)), level]
    ahead = start > start[:, None]
    double = (ahead & (means[:, level].transpose(1, 0, 2) == own[:, None]).all(axis=2)).any(axis=1)
    return np.asarray((1 + _TWIN - (board.belief.twins * ahead).max(axis=1)) * _SAME**double)
