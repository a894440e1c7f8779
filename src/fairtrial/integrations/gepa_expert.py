"""GEPA's reflective proposer as an expert (Agrawal et al., 2025).

The `gepa` package writes the reflection prompt and reads the new text from the reply. Which parent
to improve, which rewrites to run and on which tasks are left to search.

Calls are metered and stored by their request, so the request must follow from the brief alone. A
release of `gepa` that rewords its prompt makes a resumed study pay again for a call that it had
stored but not yet journaled.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from fairtrial.core.checks import names, whole
from fairtrial.core.errors import InputError, missing_extra
from fairtrial.core.space import Space, patch
from fairtrial.core.space.dumps import value_at
from fairtrial.integrations.expert_calls import create_reply, metered_sdk_client, without_none
from fairtrial.integrations.metering.prices import Price
from fairtrial.search.experts.named_fields import has_field, writable_types
from fairtrial.search.experts.seam import DEFAULT_EXAMPLE_TOKENS, Brief, Call, Example, Idea


class GepaExpert:
    """Has a model rewrite a parent's text fields after reading its runs, on the study's budget.

    Args:
        client: An OpenAI or Anthropic client.
        model: The model that reflects.
        fields: The text fields to rewrite, by dotted path. They take turns, one in each suggestion.
        template: In place of GEPA's reflection prompt, with `<curr_param>` and `<side_info>`.
        example_tokens: About how many tokens of the parent's runs one reflection reads.
        max_tokens: The longest reply. One that is cut short is not suggested.
        prices: By a model's name, as for `metered`.
        options: Further arguments of the SDK's `create`.
    """

    costly = True

    def __init__(
        self,
        client: Any,
        model: str,
        *,
        fields: str | Iterable[str],
        name: str = "gepa",
        template: str | None = None,
        example_tokens: int = DEFAULT_EXAMPLE_TOKENS,
        max_tokens: int = 8000,
        prices: Mapping[str, Price] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        try:
            from gepa.strategies.instruction_proposal import InstructionProposalSignature
        except ImportError:
            raise missing_extra("GepaExpert", "gepa") from None
        self._client = metered_sdk_client("GepaExpert", client, prices)
        self._fields = tuple(dict.fromkeys(names("fields", fields)))
        if not self._fields:
            raise InputError("fields is empty. Name the texts to rewrite, as in fields='prompt'.")
        try:
            InstructionProposalSignature.validate_prompt_template(template)
        except (TypeError, ValueError):
            raise InputError(
                f"template is {template!r:.80}, but it must be text that has <curr_param> where "
                "the current text goes, and <side_info> where the runs go."
            ) from None
        self.name = name
        self.model = model
        self.example_tokens = whole("example_tokens", example_tokens, low=1)
        self._template = template
        self._max_tokens = whole("max_tokens", max_tokens, low=1)
        self._options = dict(options or {})

    def check(self, space: Space) -> None:
        for path in self._fields:
            if str not in writable_types(space, path, "GepaExpert"):
                raise InputError(
                    f"GepaExpert was given the field {path!r}, which does not take free text. "
                    "Declare it as str, or name another."
                )

    def suggest(self, brief: Brief) -> Iterator[Idea]:
        from gepa.strategies.instruction_proposal import InstructionProposalSignature

        if brief.parent is None or not brief.examples:
            return
        # A perfect parent has no quality to gain. But a good baseline is often perfect on its first
        # few tasks, and with nothing to try, search would end there.
        is_perfect = all(example.quality >= 1 for example in brief.examples)
        if is_perfect and not brief.goal.minimize and brief.parent.id != brief.space.baseline_id:
            return
        parent = brief.space.dump(brief.parent.config)
        records = [_record(example) for example in brief.examples]
        for path in self._turns(brief, parent):
            inputs = {
                "current_instruction_doc": value_at(parent, path) or "",
                "dataset_with_feedback": records,
                "prompt_template": self._template,
            }
            proposal = InstructionProposalSignature.run(partial(self._reflect, brief), inputs)
            if not proposal["new_instruction"]:
                raise ValueError(f"the reply holds no new text for {path}")
            rewritten = patch(parent, {path: proposal["new_instruction"]})
            yield Idea(rewritten, role="reflected", parent=brief.parent.id, cell=path)

    def _turns(self, brief: Brief, parent: dict[str, Any]) -> list[str]:
        """The fields to rewrite now, in turn from a drawn one.

        A costly expert sits out some consultations, so one field for each number of a consultation
        could mean the same field every time.
        """
        paths = [
            path
            for path in self._fields
            if has_field(parent, path) and isinstance(value_at(parent, path), str | None)
        ]
        first = int(brief.rng.integers(len(paths) or 1))
        return [*paths[first:], *paths[:first]][: brief.count]

    def _reflect(self, brief: Brief, prompt: Any) -> str:
        """The language model, as GEPA calls it. Without images its prompt is always text."""
        content = "\n\n".join([prompt, *_notes(brief)])
        messages = [{"role": "user", "content": content}]
        if hasattr(self._client, "chat"):
            request = {"messages": messages, "max_completion_tokens": self._max_tokens}
            choice = self._create(self._client.chat.completions, request).choices[0]
            text, is_cut = choice.message.content or "", choice.finish_reason == "length"
        else:
            request = {"messages": messages, "max_tokens": self._max_tokens}
            message = self._create(self._client.messages, request)
            text = "".join(block.text for block in message.content if block.type == "text")
            is_cut = message.stop_reason == "max_tokens"
        if is_cut:  # GEPA would take the unfinished text for the new one
            raise ValueError(f"the reply was cut short by max_tokens={self._max_tokens}")
        return text

    def _create(self, resource: Any, request: dict[str, Any]) -> Any:
        return create_reply(resource, self.model, request | self._options)


def _notes(brief: Brief) -> list[str]:
    """What GEPA's prompt does not say, since its own loop has no cost and no validators."""
    notes = [f"Your last reply had a fault: {message}" for message in brief.rejected]
    if brief.goal.minimize:
        notes.append(f"The aim is to lower the assistant's {brief.goal.minimize} at equal quality.")
    return notes


def _record(example: Example) -> dict[str, Any]:
    """A run under the headings that GEPA's own adapters use."""
    parts = {
        "Inputs": example.task,
        "Calls": [_call_record(call) for call in example.calls] or None,
        "Generated Outputs": example.output,
        "Feedback": f"Score: {example.quality:.3g} out of 1. {example.feedback or ''}",
    }
    return without_none(parts)


def _call_record(call: Call) -> dict[str, Any]:
    result = "The call failed." if call.failed else call.result
    parts = {"Name": call.name, "Request": call.request, "Result": result}
    return without_none(parts)
