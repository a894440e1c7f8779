"""The edits that `edits.py` tries, and the small project that they are made to."""

import json
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field

AGENTS = ("metered", "steps", "neither")

STUDY = """\
import functools, json, logging, os, subprocess, sys
from pathlib import Path
from typing import Literal

import fairtrial as ft
import openai
import pydantic

HERE = Path(__file__).parent


class Config(pydantic.BaseModel):
    model: Literal["gpt-4o", "gpt-4o-mini"] = "gpt-4o"


def connect(kind=openai.OpenAI, **options):
    client = kind(base_url="{url}", api_key=os.environ["PROVIDER_API_KEY"], **options)
    return {client}


def chat(model, prompt, through=connect(), **options):
    messages = [dict(role="user", content=str(prompt))]
    reply = through.chat.completions.create(model=model, messages=messages, max_tokens=5, **options)
    return reply.choices[0].message.content


def output_of(command, **options):
    return subprocess.run(command, capture_output=True, text=True, cwd=HERE, **options).stdout


{top}


{decorator}
def ask(model, task):
    {charge}
    return {call}


def agent(config, task):
    answer = ask(config.model, task)
    return float(answer == "right")


study = ft.Study(
    agent,
    baseline=Config(),
    tasks=range(2),
    held_out=list(range(2, 22)),
    margin=0.5,
    budget=ft.Budget(usd=50),
)
"""
_CHARGE = 'ft.charge(cost_usd=0.001 if "mini" in model else 0.01)'


@dataclass(frozen=True)
class Edit:
    """A project, in all of whose files and variables `old` is then replaced with `new`."""

    name: str
    prompt: str = '"Be GOOD."'  # an expression
    top: str = ""  # statements of the study's module
    call: str = ""  # an expression for the model's answer, in place of a request with `prompt`
    files: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    old: str = "GOOD"
    new: str = "BROKEN"

    def project(
        self, agent: str, url: str, *, edited: bool
    ) -> tuple[dict[str, str], dict[str, str]]:
        """The files and the variables."""
        study = STUDY.format(
            url=url,
            client="ft.metered(client)" if agent == "metered" else "client",
            top=textwrap.dedent(self.top),
            decorator="@ft.step" if agent == "steps" else "",
            charge="" if agent == "metered" else _CHARGE,
            call=self.call or f"chat(model, [{self.prompt}, task])",
        )
        files = {"study.py": study, **self.files}
        variables = {"PROVIDER_API_KEY": "placeholder-1", **self.variables}
        if edited:
            files = {self._in(name): self._in(text) for name, text in files.items()}
            variables = {name: self._in(value) for name, value in variables.items()}
        return files, variables

    def _in(self, text: str) -> str:
        return text.replace(self.old, self.new)


_PROMPT_FILE = {"prompt.txt": "Be GOOD."}
_READ_PROMPT = '(HERE / "prompt.txt").read_text()'
_PROMPT_VARIABLE = {"PROMPT": "Be GOOD."}
_BOT = """
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    PROVIDER = OpenAIProvider(openai_client=connect(openai.AsyncOpenAI))
    BOT = Agent(%s)
    %s

    def ask_bot(model, task):
        return str(BOT.run_sync(str(task), model=OpenAIChatModel(model, provider=PROVIDER)).output)
"""
_TOOL = '''
    @BOT.tool_plain
    def find(query: %s) -> str:
        """%s"""
        return "nothing"
'''
_SCHEMA = '''
    class Answer(pydantic.BaseModel):
        """%s"""

        text: %s

    def schema():
        named = dict(name="answer", schema=Answer.model_json_schema())
        return dict(type="json_schema", json_schema=named)
'''
_WITH_SCHEMA = "chat(model, task, response_format=schema())"
# Without site-packages, an interpreter starts in a few milliseconds.
_PYTHON = 'output_of([sys.executable, "-S", %s])'


def _bot_edit(name: str, arguments: str = "", more: str = "", **edit: object) -> Edit:
    return Edit(name, top=_BOT % (arguments, more), call="ask_bot(model, task)", **edit)


CHANGING = {
    "Code": [
        Edit("a prompt in the function"),
        Edit("a prompt that one task gets", '"Be GOOD." if task == 13 else ""'),
        Edit(
            "a prompt that is now drawn at random",
            top="import random",
            old='"Be GOOD."',
            new='random.choice(["Be BROKEN.", "Be SILLY."])',
        ),
        Edit(
            "a constant in another module",
            "prompts.SYSTEM",
            top="import prompts",
            files={"prompts.py": 'SYSTEM = "Be GOOD."'},
        ),
        Edit(
            "a dict that the agent also writes to",
            'OPTIONS.setdefault("prompt", "")',
            top='OPTIONS = {"prompt": "Be GOOD."}',
        ),
        Edit(
            "a module loaded with `importlib`",
            'importlib.import_module("plugin").SYSTEM',
            top="import importlib",
            files={"plugin.py": 'SYSTEM = "Be GOOD."'},
        ),
    ],
    "Files": [
        Edit("a prompt read in each run", _READ_PROMPT, files=_PROMPT_FILE),
        Edit("a prompt read at import", "PROMPT", f"PROMPT = {_READ_PROMPT}", files=_PROMPT_FILE),
        Edit(
            "a prompt read once, through `functools.cache`",
            "prompt()",
            top=f"@functools.cache\ndef prompt():\n    return {_READ_PROMPT}",
            files=_PROMPT_FILE,
        ),
        Edit(
            "a Jinja template, loaded on first use",
            'TEMPLATES.get_template("prompt.txt").render()',
            top="import jinja2 as j\nTEMPLATES = j.Environment(loader=j.FileSystemLoader(HERE))",
            files=_PROMPT_FILE,
        ),
        Edit(
            "a YAML file that also holds a key",
            'yaml.safe_load((HERE / "agent.yaml").read_text())["prompt_key"]',
            top="import yaml",
            files={"agent.yaml": "api_key: placeholder\nprompt_key: support-GOOD\n"},
        ),
        Edit(
            "a document that one task reads",
            '(HERE / "documents" / f"{task}.txt").read_text()',
            files={f"documents/{task}.txt": "GOOD" if task == 13 else "" for task in range(22)},
        ),
        Edit(
            "a new file that one task looks for",
            '(HERE / f"{task}.txt").exists()',
            files={"13.draft": ""},
            old="13.draft",
            new="13.txt",
        ),
        Edit(
            "a file renamed in a folder of examples",
            'sorted(path.name for path in (HERE / "examples").iterdir())',
            files={"examples/GOOD.txt": ""},
        ),
        Edit(
            "a prompt read on a thread of the agent's",
            'ThreadPoolExecutor(1).submit((HERE / "prompt.txt").read_text).result()',
            top="from concurrent.futures import ThreadPoolExecutor",
            files=_PROMPT_FILE,
        ),
    ],
    "Variables": [
        Edit("one read in each run", 'os.environ["PROMPT"]', variables=_PROMPT_VARIABLE),
        Edit(
            "`PROMPT_KEY`, read at import",
            "KEY",
            top='KEY = os.environ["PROMPT_KEY"]',
            variables={"PROMPT_KEY": "support-GOOD"},
        ),
        Edit(
            "`PROMPT_KEY`, read in each run",
            'os.getenv("PROMPT_KEY")',
            variables={"PROMPT_KEY": "support-GOOD"},
        ),
        Edit(
            "one in a copy of the environment",
            'dict(os.environ)["PROMPT"]',
            variables=_PROMPT_VARIABLE,
        ),
        Edit(
            "one from a `.env` file",
            'os.environ["PROMPT"]',
            top='import dotenv\ndotenv.load_dotenv(HERE / ".env")',
            files={".env": "PROMPT=GOOD\n"},
        ),
    ],
    "Framework objects": [
        _bot_edit("a pydantic-ai `Agent`'s instructions", 'instructions="Be GOOD."'),
        _bot_edit("its prompt, from a file", f"system_prompt={_READ_PROMPT}", files=_PROMPT_FILE),
        _bot_edit(
            "its prompt, from a variable",
            'instructions=os.environ["PROMPT"]',
            variables=_PROMPT_VARIABLE,
        ),
        _bot_edit(
            "a function registered with `@agent.instructions`",
            more='@BOT.instructions\n    def tone():\n        return "Be GOOD."',
        ),
        Edit("a Jinja `Template`", "T.render()", 'import jinja2\nT = jinja2.Template("Be GOOD.")'),
    ],
    "Tools and schemas": [
        _bot_edit("a tool's docstring", more=_TOOL % ("str", "A GOOD search.")),
        _bot_edit(
            "a tool's annotation",
            more=_TOOL % ("float", "A search."),
            old="query: float",
            new="query: int",
        ),
        Edit(
            "tool descriptions in a JSON file",
            call='chat(model, task, tools=json.loads((HERE / "tools.json").read_text()))',
            files={
                "tools.json": json.dumps(
                    [{"type": "function", "function": {"name": "find", "description": "GOOD"}}]
                )
            },
        ),
        Edit("a schema's docstring", top=_SCHEMA % ("A GOOD answer.", "str"), call=_WITH_SCHEMA),
        Edit(
            "a field's description",
            top=_SCHEMA % ("An answer.", 'str = pydantic.Field(description="GOOD")'),
            call=_WITH_SCHEMA,
        ),
        Edit(
            "a field's `Literal`",
            top=_SCHEMA % ("An answer.", 'Literal["GOOD", "no"]'),
            call=_WITH_SCHEMA,
        ),
    ],
    "Library settings": [
        _bot_edit(
            "an `Agent`'s temperature",
            "model_settings=dict(temperature=0.25)",
            old="0.25",
            new="1.5",
        ),
        Edit(
            "a client's default query",
            top='ROUTED = connect(default_query=dict(route="GOOD"))',
            call="chat(model, task, ROUTED)",
        ),
        Edit(
            "a client's default headers",
            top='ROUTED = connect(default_headers={"x-variant": "GOOD"})',
            call="chat(model, task, ROUTED)",
        ),
        Edit(
            "a display option of pandas",
            "str(pandas.Series([1 / 3]))",
            top="import pandas\npandas.options.display.precision = 6",
            old="precision = 6",
            new="precision = 1",
        ),
        Edit(
            "an attribute of a library's module",
            "calendar.weekheader(2)",
            top="import calendar\ncalendar.c.firstweekday = 0",
            old="firstweekday = 0",
            new="firstweekday = 6",
        ),
    ],
    "Subprocesses": [
        Edit("a Python script", _PYTHON % '"tool.py"', files={"tool.py": 'print("GOOD")'}),
        Edit(
            "a module that the script imports",
            _PYTHON % '"-B", "tool.py"',
            files={"tool.py": "import words\nprint(words.WORD)", "words.py": 'WORD = "GOOD"'},
        ),
        Edit(
            "a shell script, in a pipeline",
            'output_of("sh tool.sh | cat", shell=True)',
            files={"tool.sh": "echo GOOD"},
        ),
        Edit(
            "a file that the script reads",
            'output_of(["sh", "tool.sh"])',
            files={"tool.sh": "cat prompt.txt", **_PROMPT_FILE},
        ),
        Edit(
            "a variable that the script reads",
            'output_of(["sh", "tool.sh"])',
            files={"tool.sh": "echo $PROMPT"},
            variables=_PROMPT_VARIABLE,
        ),
    ],
}

_LOG_AND_CACHE = """
    def noted(task):
        with open(HERE / "tasks_seen.txt", "a+") as file:
            file.write(f"{task}\\n")
        counts = HERE / "counts.json"
        counts.write_text(str(int(counts.read_text()) + 1))
        return "Be GOOD."
"""
_ANSWER = "    answer = ask(config.model, task)\n"

HARMLESS = [
    Edit("a comment", old=_ANSWER, new=f"    # Ask the model.\n{_ANSWER}"),
    Edit(
        "formatting",
        old="ask(config.model, task)",
        new="ask(\n        config.model,\n        task,\n    )",
    ),
    Edit("a larger budget", old="usd=50", new="usd=80"),
    Edit(
        "a function that nothing calls",
        old="def agent(",
        new="def spare():\n    return 1\n\n\ndef agent(",
    ),
    Edit("a rotated API key", old="placeholder-1", new="placeholder-2"),
    Edit(
        "a rotated password in `.env`",
        '"Be GOOD." if os.environ["DB_PASSWORD"] else ""',
        top='import dotenv\ndotenv.load_dotenv(HERE / ".env")',
        files={".env": "DB_PASSWORD=hunter2\n"},
        old="hunter2",
        new="swordfish",
    ),
    Edit(
        "another terminal and `PATH`",
        'bool(os.getenv("TERM")) and bool(shutil.which("sh"))',
        top="import shutil",
        variables={"TERM": "term-one", "PATH": "/opt/term-one:/usr/bin:/bin"},
        old="term-one",
        new="term-two",
    ),
    Edit(
        "files that the agent itself writes",
        "noted(task)",
        top=_LOG_AND_CACHE,
        files={"counts.json": "1000"},
        old="1000",
        new="2000",
    ),
    Edit("a file that no run reads", files={"NOTES.md": "A draft."}, old="A draft.", new="Final."),
    Edit("a log line", old=_ANSWER, new=f'    logging.debug("task %s", task)\n{_ANSWER}'),
    Edit("a renamed variable", old="answer", new="said"),
    Edit(
        "a docstring that nothing reads", old=_ANSWER, new=f'    """Asks the model."""\n{_ANSWER}'
    ),
    Edit(
        "a comment in a file of settings",
        'yaml.safe_load((HERE / "agent.yaml").read_text())',
        top="import yaml",
        files={"agent.yaml": "prompt: GOOD  # a draft\n"},
        old="a draft",
        new="final",
    ),
]
