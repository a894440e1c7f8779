"""The events that a study's journal holds. Everything else about a study is computed from them.

Their kinds and fields are the stored format: none is ever renamed or removed, and a field that is
added needs a default. `course` is the id of the phase, a search or a proof, that an event is about.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from fairtrial.core.address import address
from fairtrial.core.budget import Budget
from fairtrial.core.goal import Reason, Verdict
from fairtrial.core.record import Record
from fairtrial.core.records.assessment import Assessment
from fairtrial.core.records.check import CheckAssessment, CheckTerms
from fairtrial.core.records.finding import Finding
from fairtrial.core.records.labels import PairAnswer
from fairtrial.core.records.offers import Advice
from fairtrial.core.records.proposal import Candidate, Condition, Proposal
from fairtrial.core.records.replay import ReplayCheck
from fairtrial.core.records.search import Estimate, Outlook, Problem, Round

# Why runs stopped being started: nothing was left to ask, the logical ledger was full, or real
# spend or the clock reached the budget first.
Stop = Literal["done", "budget", "spend", "time"]


class Subject(Record):
    """The addresses of what is being studied. `engine/subject.py` explains them."""

    system: str  # the address of the agent, the scorer and the stream
    baseline: str  # the baseline's id
    limits: tuple[str | None, str | None]  # the addresses of the baseline's and of the others'
    question: str  # of all that, the goal and the rules for failures
    design: str  # of the question, the space and the experts

    def run_key(self, scope: str, config: str, task: str, repetition: int) -> str:
        """The address of all that determines a run. `scope` is "search", or a proposal."""
        baseline_limits, candidate_limits = self.limits
        limits = baseline_limits if config == self.baseline else candidate_limits
        return address("run", [self.system, scope, config, limits, task, repetition])


class SearchBegun(Record):
    """What stays fixed during a search."""

    kind: Literal["search_begun"] = "search_begun"
    course: str
    subject: Subject
    problem: Problem
    tasks: tuple[str, ...]  # in keyed order
    may_speculate: bool = False

    def run_key(self, config: str, task: int, repetition: int) -> str:
        """The key of a config's run on the task at that position."""
        return self.subject.run_key("search", config, self.tasks[task], repetition)


class RoundDecided(Record):
    """The search's policy decided a round."""

    kind: Literal["decided"] = "decided"
    course: str
    round: Round


class Reuse(Record):
    """What was not paid for again: whole runs, steps, and the metrics that they added up to."""

    runs: int = 0
    steps: int = 0
    steps_run: int = 0
    saved: dict[str, float] = {}  # noqa: RUF012

    def __add__(self, other: "Reuse") -> "Reuse":
        names = sorted(self.saved.keys() | other.saved.keys())
        return Reuse(
            runs=self.runs + other.runs,
            steps=self.steps + other.steps,
            steps_run=self.steps_run + other.steps_run,
            saved={name: self.saved.get(name, 0) + other.saved.get(name, 0) for name in names},
        )


class Restarted(Record):
    """From here on, no earlier run counts as this study's."""

    kind: Literal["restarted"] = "restarted"


class Replayed(Record):
    """A check of the code against recorded runs, and the system address that it goes on under."""

    kind: Literal["replayed"] = "replayed"
    code: str  # the system address that the code's identity gives
    conditions: str  # the address of what that covers besides the code
    declarations: str  # the address of the versions, files and packages that the code declares
    system: str
    check: ReplayCheck
    step_edits: tuple[tuple[str, str], ...] = ()  # declared harmless: steps' code, before and after
    only_dates_or_ids: bool = False  # whether nothing else differed, and nothing was edited
    # Proofs that an edit was not replayed on, because the study lacked their tasks or configs.
    unreplayed_proofs: tuple[str, ...] = ()
    # Each of these is the key of something that runs read, with its digests then and now.
    excused: tuple[tuple[str, str, str], ...] = ()
    unexplained: tuple[tuple[str, str, str], ...] = ()
    reads: tuple[tuple[str, str], ...] = ()  # of the code that takes the runs over
    sources: dict[str, dict[str, str]] = {}  # noqa: RUF012 (as in `Worked`)


class PolicySet(Record):
    """The search policy, and the libraries behind it, that decide the rounds which follow."""

    kind: Literal["policy_set"] = "policy_set"
    course: str
    versions: dict[str, str]


class Worked(Record):
    """Runs that were started with a reservation, ended with a spend, or found in the store."""

    kind: Literal["worked"] = "worked"
    course: str
    seconds: float  # of the whole study so far
    started: tuple[tuple[str, float], ...] = ()  # key, dollars
    raised: tuple[tuple[str, float], ...] = ()  # key, the dollars that its reservation grew to
    ended: tuple[tuple[str, float], ...] = ()  # key, dollars
    late_usd: float = 0  # paid by abandoned threads, after their runs had ended
    results: tuple[tuple[str, str], ...] = ()  # key, address
    missing: tuple[str, ...] = ()  # keys
    reuse: Reuse = Reuse()
    advance: tuple[float, int] = (0, 0)  # dollars and runs, reserved for runs that are to come
    repaid: tuple[float, int] = (0, 0)  # the command's previous advance
    reads: tuple[tuple[str, str], ...] = ()  # keys and digests that are new to the phase
    sources: dict[str, dict[str, str]] = {}  # noqa: RUF012 (the parts of each new digest of source)
    # Key and address of each run that ended before it was asked for. It may enter `results` later.
    speculative: tuple[tuple[str, str], ...] = ()


class Consulted(Record):
    """A change in what hearing an expert has really cost, with its answer once that has come.

    A call counts at its reservation until it ends, so `usd` may be negative.
    """

    kind: Literal["consulted"] = "consulted"
    course: str
    expert: str
    usd: float
    round: int = 0  # the position, among the search's rounds, of that in which it was asked
    answer: Advice | None = None


class Rewound(Record):
    """Takes back the runs of an outage, and what was decided from them, to try them again."""

    kind: Literal["rewound"] = "rewound"
    course: str
    told: int
    keys: tuple[str, ...]
    # Runs that workers had made ahead of the stop. Nothing was bet on them, so their next try is
    # not late; if it were, the worker count would change the stakes.
    untold: tuple[str, ...] = ()


class Allotment(Record):
    """What a search was given. With the same allotment, a stopped search stays stopped."""

    budget: Budget | None
    part: Budget | None
    held_out: int


class Bill(Record):
    """What one run of a config takes from the budget, in dollars."""

    mean: float
    largest: float
    limit: float | None = None  # on the minimized metric, if one is enforced on all of it
    holds: bool = False  # whether no call can pass that limit


class Contribution(Record):
    """What one expert was given, and what it found. A config counts for all who suggested it."""

    offered: int = 0
    dropped: int = 0  # as invalid or repeated
    errors: int = 0
    cost_usd: float = 0.0  # of hearing it
    tried: int = 0
    runs: int = 0
    best_worth: float = 0.0
    found_pick: bool = False


class SearchStopped(Record):
    """How a search ended, and what it found."""

    kind: Literal["search_stopped"] = "search_stopped"
    course: str
    why: Stop
    allotment: Allotment
    told: int
    charged_usd: float  # by the logical ledger
    bills: dict[str, Bill]  # of the baseline and of the leaders
    decisions: str
    outlook: Outlook
    tried: int
    broken: dict[str, str]  # configs that completed no run, with the last error of each
    baseline: Estimate
    best: Estimate | None
    leaders: tuple[Estimate, ...]
    front: tuple[Estimate, ...]
    experts: dict[str, Contribution]
    # The dollars and runs that speculation may have used. The proof is planned without them.
    set_aside: tuple[float, int] = (0, 0)


class Frozen(Record):
    """A proposal, and the search that it came from, if it came from one."""

    kind: Literal["frozen"] = "frozen"
    course: str  # the proposal's address
    proposal: Proposal
    subject: Subject
    search: str | None
    decisions: str | None  # of that search
    pick: str  # the id of the candidate that the proof is known by
    used_usd: float  # of the budget, before the proof
    used_runs: int
    bills: dict[str, Bill]  # of the baseline and the candidates in search; empty without one
    both_sides: bool = False  # whether it takes unseen tasks from the search side of the split too
    noise: float | None = None  # as measured, where the freeze chose the repetitions

    def run_scope(self, candidate: Candidate, condition: Condition) -> str:
        """The scope of a condition's runs when `candidate` is tested.

        A shortlist shares the baseline's runs, unless their time is compared.
        """
        if condition == "baseline" and not self.proposal.is_timed:
            return self.course
        return f"{self.course}/{candidate.id}/{condition}"

    def run_key(
        self, candidate: Candidate, condition: Condition, task: str, repetition: int
    ) -> str:
        """The key of a held-out run when `candidate` is tested."""
        config = self.proposal.arm(candidate, condition).id
        return self.subject.run_key(self.run_scope(candidate, condition), config, task, repetition)


class Drawn(Record):
    """The next held-out unit of a proof: a task, or a group's tasks."""

    kind: Literal["drawn"] = "drawn"
    course: str
    unit: str
    tasks: tuple[str, ...]


class Labelled(Record):
    """A person's answer on a pair of outputs. With no answer, it takes the last one back."""

    kind: Literal["labelled"] = "labelled"
    course: str
    pair: str
    task: str
    answer: PairAnswer | None
    reviewer: str
    at: float


class Concluded(Record):
    """A verdict. With no course there was no proof, and the reasons say why."""

    kind: Literal["concluded"] = "concluded"
    course: str | None
    subject: Subject
    verdict: Verdict
    reasons: tuple[Reason, ...]
    assessment: Assessment | None = None
    evidence: str | None = None  # the address of the result that holds it
    held_out: tuple[int, str]  # how many tasks were held out when it was reached, and their address

    @property
    def finding(self) -> Finding | None:
        return self.assessment.finding if self.assessment else None


class CheckBegun(Record):
    """The first event of a check, which has a journal of its own."""

    kind: Literal["check_begun"] = "check_begun"
    course: str
    terms: CheckTerms
    commit: str | None  # of the baseline, if that is a git revision
    baseline: dict[str, Any]  # its config
    candidate: dict[str, Any]


class CheckConcluded(Record):
    """A check's verdict. `doubts` withhold a pass for a cause that its runs do not show."""

    kind: Literal["check_concluded"] = "check_concluded"
    course: str
    assessment: CheckAssessment
    budget: Budget
    doubts: tuple[Reason, ...] = ()


StudyEvent = Annotated[
    SearchBegun
    | Restarted
    | Replayed
    | PolicySet
    | RoundDecided
    | Worked
    | Consulted
    | Rewound
    | SearchStopped
    | Frozen
    | Drawn
    | Labelled
    | CheckBegun
    | CheckConcluded
    | Concluded,
    Field(discriminator="kind"),
]
