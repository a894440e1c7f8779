"""Prints what becomes of a pass after each of many edits, for three kinds of agent.

uv run python benchmarks/edits.py [PART OF AN EDIT'S NAME ...]

Each trial runs a small study to a pass, edits it, and then tries `status`, `approve` and `run`.
Every command is a fork of this process, so that it starts with the libraries loaded and with none
of the study's code. The provider is on loopback. It also shows whether an edit changed a request,
so that no edit is counted on the wrong side.
"""

import gc
import importlib
import io
import json
import multiprocessing
import os
import runpy
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

sys.path.append(str(Path(__file__).parent))

from edit_catalogue import AGENTS, CHANGING, HARMLESS, Edit

from fairtrial.cli import app

_PRELOADED = ("pydantic_ai.models.openai", "jinja2", "pandas", "yaml", "dotenv")
_APPROVE = "approve --yes --scope all --reviewer Reviewer --reference 1 --key key --make-key"
_PROBED_TASK = 13
_FORK = multiprocessing.get_context("fork")


class Trial(NamedTuple):
    """What happened after an edit."""

    changed_request: bool
    status: str  # "pass", "stale" or "doubt"
    approved: bool
    kept: bool  # `run` returned the old pass, and not as stale
    requests: int  # by all three commands

    @property
    def unflagged(self) -> bool:
        return self.status == "pass" or self.approved or self.kept


class Provider(NamedTuple):
    url: str
    log: Path  # a line for each request

    def requests(self) -> list[str]:
        """Those since the last call."""
        lines = self.log.read_text().splitlines()
        self.log.write_text("")
        return lines


@contextmanager
def provider(folder: Path) -> Iterator[Provider]:
    """A model that is right unless its request says BROKEN."""
    log = folder / "requests"
    log.touch()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            request = json.dumps([self.path, self.headers["x-variant"], body])
            with log.open("a") as file:
                print(request, file=file)
            message = {"role": "assistant", "content": "wrong" if "BROKEN" in request else "right"}
            reply = {
                "id": "1",
                "object": "chat.completion",
                "created": 1,
                "model": body["model"],
                "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
                "usage": {"prompt_tokens": 1000, "completion_tokens": 5, "total_tokens": 1005},
            }
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        process = _FORK.Process(target=server.serve_forever)
        process.start()
    try:
        yield Provider(f"http://127.0.0.1:{server.server_port}", log)
    finally:
        process.kill()
        process.join()


def warm_up(model: Provider, scratch: Path) -> None:
    """Run one study in this process, so that no fork has to load or build what all of them need."""
    for module in _PRELOADED:
        importlib.import_module(module)
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        del os.environ[name]
    # No request uses TLS, and loading certificates would take longer than a study.
    os.environ.pop("SSL_CERT_FILE", None)
    os.environ.update(SSL_CERT_DIR=str(scratch), OTEL_SDK_DISABLED="true")
    sys.dont_write_bytecode = True
    folder = scratch / "warm"
    edit = CHANGING["Tools and schemas"][0]
    os.environ.update(_write(folder, *edit.project("metered", model.url, edited=False)))
    with chdir(folder), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        for line in ("run", "status", _APPROVE):
            with suppress(SystemExit):
                app(line.split())
    del sys.modules["study"]
    gc.freeze()  # or each fork's collector would copy all of its memory


def try_edit(edit: Edit, agent: str, model: Provider, scratch: Path) -> Trial:
    folder = Path(tempfile.mkdtemp(dir=scratch)) / "project"
    variables = _write(folder, *edit.project(agent, model.url, edited=False))
    first = _command("run", folder, variables)
    assert first.get("verdict") == "pass" and not first["stale"], (edit.name, agent, first)
    request_before = _probe(folder, variables, model)

    for name in edit.files:
        (folder / name).unlink()
    variables = _write(folder, *edit.project(agent, model.url, edited=True))
    changed_request = _probe(folder, variables, model) != request_before
    status = _command("status", folder, variables)
    # In a copy, so that `run` does not start from what `approve` has found.
    copy = shutil.copytree(folder, folder.with_name("copy"))
    approval = _command(_APPROVE, copy, variables)
    second = _command("run", folder, variables)
    assert "error" not in second, (edit.name, agent, second)

    shown = "stale" if status["stale"] else status["verdict"]
    is_old_pass = (second["verdict"], second["proposal"]) == ("pass", first["proposal"])
    return Trial(
        changed_request=changed_request,
        status="doubt" if status["doubts"] else shown,
        approved="signature" in approval,
        kept=is_old_pass and not second["stale"],
        requests=len(model.requests()),
    )


def _write(folder: Path, files: Mapping[str, str], variables: dict[str, str]) -> dict[str, str]:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return variables


def _probe(folder: Path, variables: Mapping[str, str], model: Provider) -> list[str]:
    """The requests of one call of the agent, outside any study."""

    def call_agent() -> None:
        sys.path.insert(0, str(folder))
        module = runpy.run_path(str(folder / "study.py"))
        module["agent"](module["Config"](), _PROBED_TASK)

    model.requests()
    _forked(call_agent, folder, variables)
    requests = model.requests()
    assert requests, (folder.parent / "stderr").read_text()
    return requests


def _command(line: str, folder: Path, variables: Mapping[str, str]) -> dict[str, Any]:
    return json.loads(_forked(lambda: app([*line.split(), "--json"]), folder, variables))


def _forked(work: Callable[[], object], folder: Path, variables: Mapping[str, str]) -> str:
    """What `work` prints in a process of its own."""

    def child() -> None:
        os.chdir(folder)
        os.environ.update(variables)
        for descriptor, name in enumerate(("stdout", "stderr"), start=1):
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            os.dup2(os.open(folder.parent / name, flags), descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w", closefd=False))
        with suppress(SystemExit):
            work()

    process = _FORK.Process(target=child)
    process.start()
    process.join()
    return (folder.parent / "stdout").read_text()


def _after_changing_edit(trial: Trial) -> str:
    assert trial.changed_request
    if trial.unflagged:
        return f"**MISSED** {trial}"
    return "doubt" if trial.status == "doubt" else "edit"


def _after_harmless_edit(trial: Trial) -> str:
    assert not trial.changed_request
    if trial.kept and trial.approved and not trial.requests:
        return "kept" if trial.status == "pass" else "replayed"
    flag = "doubt" if trial.status == "doubt" else "edit"
    return f"{flag}, {trial.requests} requests" if trial.requests else flag


def main(*only: str) -> None:
    header = f"| Edit | {' | '.join(AGENTS)} |\n|---|---|---|---|"
    changing = {
        f"{group}: {edit.name}": edit for group, edits in CHANGING.items() for edit in edits
    }
    harmless = {edit.name: edit for edit in HARMLESS}
    with tempfile.TemporaryDirectory() as scratch, provider(Path(scratch)) as model:
        warm_up(model, Path(scratch))
        for edits, outcome in ((changing, _after_changing_edit), (harmless, _after_harmless_edit)):
            print(f"\n{header}", flush=True)
            for name, edit in edits.items():
                if not only or any(part in name for part in only):
                    trials = [try_edit(edit, agent, model, Path(scratch)) for agent in AGENTS]
                    print(f"| {name} | {' | '.join(map(outcome, trials))} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
