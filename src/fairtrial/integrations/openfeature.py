"""Lets an OpenFeature client read a rollout's config and report scores."""

from typing import Any, Protocol

from fairtrial.core.errors import missing_extra
from fairtrial.rollout.routing import logger
from fairtrial.rollout.turn import Turn

try:
    from openfeature.evaluation_context import EvaluationContext
    from openfeature.exception import FlagNotFoundError, TargetingKeyMissingError, TypeMismatchError
    from openfeature.flag_evaluation import FlagResolutionDetails, Reason
    from openfeature.provider import AbstractProvider, Metadata
    from openfeature.track import TrackingEventDetails
except ImportError:
    raise missing_extra("The OpenFeature provider", "openfeature") from None

__all__ = ["Provider"]

_REASON_BY_ARM = {
    "candidate": Reason.SPLIT,
    "control": Reason.SPLIT,
    "share": Reason.SPLIT,
    "baseline": Reason.DEFAULT,
    "fallback": Reason.STALE,
}


class _FlagSource(Protocol):
    """What the provider uses of `ft.Rollout`, which is in the layer above."""

    study: str

    def report(self, id: str, *, quality: None, scores: dict[str, float]) -> bool: ...

    def _flag_turn(self, unit: str, *, for_report: bool = False) -> Turn[Any]: ...


class Provider(AbstractProvider):
    """Serves a rollout's config as feature flags.

    A flag is a field's dotted path, or the study's name for the whole config.

    The targeting key is the user. `client.track("quality", ...)` reports that user's quality, with
    the run's `cost_usd` and a dict of further `scores` among its attributes. With no value, it
    reports only those scores. A flag can neither enforce limits nor time a run, so a config that
    has limits, and a strict canary, need `Rollout.assign`.
    """

    def __init__(self, rollout: _FlagSource) -> None:
        super().__init__()
        self._rollout = rollout

    def get_metadata(self) -> Metadata:
        return Metadata(name="fairtrial")

    def track(
        self,
        tracking_event_name: str,
        evaluation_context: EvaluationContext | None = None,
        tracking_event_details: TrackingEventDetails | None = None,
    ) -> None:
        if tracking_event_name != "quality" or not tracking_event_details:
            return
        if not evaluation_context or not evaluation_context.targeting_key:
            return
        try:
            self._report(evaluation_context.targeting_key, tracking_event_details)
        except Exception as error:  # the client does not catch it, and the request must go on
            logger.error("A quality event of %r was not recorded: %s", self._rollout.study, error)

    def _report(self, user: str, details: TrackingEventDetails) -> None:
        quality = details.value
        scores: Any = details.attributes.get("scores")
        cost: Any = details.attributes.get("cost_usd")
        turn = self._rollout._flag_turn(str(user), for_report=True)
        if quality is None and cost is None:
            # Scores that come after the run must not count as another one.
            self._rollout.report(turn.id, quality=None, scores=scores)
        else:
            turn.report(quality=quality, scores=scores, cost_usd=cost)

    def _resolve(
        self, allowed_types: tuple[type, ...], flag_key: str, context: EvaluationContext | None
    ) -> Any:
        if not context or not context.targeting_key:
            raise TargetingKeyMissingError("Give the user's id as the targeting key.")
        turn = self._rollout._flag_turn(str(context.targeting_key))
        value = self._flag_value(turn.config.model_dump(mode="json"), flag_key)
        # Not isinstance, to which a bool is an int.
        if type(value) not in allowed_types:
            expected = allowed_types[0].__name__
            raise TypeMismatchError(f"{flag_key!r} is {value!r:.80}, not a {expected}.")
        if float in allowed_types:
            value = float(value)
        return FlagResolutionDetails(value, variant=turn.arm, reason=_REASON_BY_ARM[turn.arm])

    def _flag_value(self, config: dict[str, Any], flag_key: str) -> Any:
        # A field that has the study's name wins over the whole config.
        if flag_key == self._rollout.study and flag_key not in config:
            return config
        value: Any = config
        for name in flag_key.split("."):
            if not isinstance(value, dict) or name not in value:
                raise FlagNotFoundError(f"The config has no field {flag_key!r}.")
            value = value[name]
        return value

    def resolve_boolean_details(
        self, flag_key: str, default_value: Any, evaluation_context: Any = None
    ) -> Any:
        return self._resolve((bool,), flag_key, evaluation_context)

    def resolve_string_details(
        self, flag_key: str, default_value: Any, evaluation_context: Any = None
    ) -> Any:
        return self._resolve((str,), flag_key, evaluation_context)

    def resolve_integer_details(
        self, flag_key: str, default_value: Any, evaluation_context: Any = None
    ) -> Any:
        return self._resolve((int,), flag_key, evaluation_context)

    def resolve_float_details(
        self, flag_key: str, default_value: Any, evaluation_context: Any = None
    ) -> Any:
        return self._resolve((float, int), flag_key, evaluation_context)

    def resolve_object_details(
        self, flag_key: str, default_value: Any, evaluation_context: Any = None
    ) -> Any:
        return self._resolve((dict, list), flag_key, evaluation_context)
