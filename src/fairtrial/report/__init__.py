"""Everything that fairtrial shows to a person.

A result reaches its reader in three steps, and data flows in this direction only:

1. `sources` turns a study, a comparison or a release into one read model, `model.ReportData`.
   Only this step reads a store or knows what a reason code means.
2. `wording` turns the model into sentences: a headline, and facts that each carry their kind.
3. `terminal`, `markdown` and `html` lay those out, and escape users' text as their format needs.

A later step never takes a sentence apart to recover a value. If a view needs to know something,
that belongs in the model. For example:

- A further claim is one more `ClaimResult` from `sources.findings`, which every view then shows.
- A panel, such as effects by slice, is a field of `ReportData` and a template in `html/templates`.
  A large one has its types in `details`. A line about it is a function in `wording.overview`,
  which reaches all three formats.
- A new kind of result is one more `ReportSubject`, with a source and a `Wording`.

`ft.compare` imports this package, so only `terminal` may import rich, only `html` may import Jinja,
and only the modules about a study or a rollout may import the store or `fairtrial.rollout`.
"""
