"""A rollout as an OpenFeature provider."""

from typing import Any

from fairtrial.core.errors import missing_extra
from fairtrial.core.outcome import checked_quality
from fairtrial.rollout.serving import Rollout

try:
    from openfeature.evaluation_context import EvaluationContext
    from openfeature.exception import FlagNotFoundError, TargetingKeyMissingError, TypeMismatchError
    from openfeature.flag_evaluation import FlagResolutionDetails, Reason
    from openfeature.provider import AbstractProvider, Metadata
    from openfeature.track import TrackingEventDetails
except ImportError:
    raise missing_extra("The OpenFeature provider", "openfeature") from None

__all__ = ["Provider"]

_REASONS = {"candidate": Reason.SPLIT, "control": Reason.SPLIT, "baseline": Reason.DEFAULT}


class Provider(AbstractProvider):
    """A flag is a field's dotted path, or the study's name for the whole config.

    The targeting key is the user. `client.track("quality", ...)` reports that user's score, with
    the run's `cost_usd` among its attributes. A flag can neither enforce limits nor time a run, so
    a config that has limits, and a strict canary, need `Rollout.assign`.
    """

    def __init__(self, rollout: Rollout[Any]) -> None:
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
        user, details = (
            evaluation_context and evaluation_context.targeting_key,
            tracking_event_details,
        )
        if tracking_event_name == "quality" and user and details:
            cost: Any = details.attributes.get("cost_usd")
            self._rollout._flagged(user, first=True).report(
                quality=checked_quality(details.value), cost_usd=cost
            )

    def _resolve(self, kinds: tuple[type, ...], key: str, context: EvaluationContext | None) -> Any:
        if not (context and context.targeting_key):
            raise TargetingKeyMissingError("Give the user's id as the targeting key.")
        turn = self._rollout._flagged(context.targeting_key)
        value = turn.config.model_dump(mode="json")
        for name in key.split(".") if key != self._rollout.study or key in value else ():
            if not isinstance(value, dict) or name not in value:
                raise FlagNotFoundError(f"The config has no field {key!r}.")
            value = value[name]
        if type(value) not in kinds:
            raise TypeMismatchError(f"{key!r} is {value!r:.80}, not a {kinds[0].__name__}.")
        value = float(value) if float in kinds else value
        return FlagResolutionDetails(
            value, variant=turn.arm, reason=_REASONS.get(turn.arm, Reason.STALE)
        )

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
