"""What a command line says of a program: where it runs, and which files decide what it does.

The files count by their content, and the arguments in a form that is the same on every machine.
An installed program, such as `node` or a virtual environment's `python`, counts by its name alone,
as a library does.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.identity.ownership import project_of


class CommandLine:
    """A checked command line. It runs in the one of `folders` that holds most of what it names."""

    def __init__(self, arguments: object, folders: Sequence[Path]) -> None:
        self.arguments = _checked(arguments)
        self.folder = max(folders, key=self._count_files_in)
        program, *rest = self.arguments
        self.files: list[Path] = []
        self.portable: list[str] = []

        has_folder = Path(program).name != program
        found = shutil.which(self.folder / program if has_folder else program)
        if found is None:
            where = f"in {self.folder}" if has_folder else "on the PATH"
            raise InputError(
                f"ft.Command cannot run {program!r}: there is no executable file of that name "
                f"{where}. Install it, or give its path, as in ['./agent']. Each argument is an "
                "item of its own, as in ['node', 'agent.mjs']."
            )
        if has_folder and not _is_installed(Path(found)):
            self._add(program)
        else:
            self.portable.append(Path(program).name)
        for argument in rest:
            self._add(argument)
        # For messages. Other arguments are left out, since they may be long or secret.
        names = [Path(program).name, *(file.name for file in self.files[:1])]
        self.name = " ".join(dict.fromkeys(names))

    def _count_files_in(self, folder: Path) -> int:
        return sum(_is_file(folder / _split_option(word)[1]) for word in self.arguments)

    def _add(self, argument: str) -> None:
        option, value = _split_option(argument)
        path = self.folder / value
        is_file = _is_file(path)
        if is_file:
            self.files.append(path)
        if Path(value).is_absolute():
            if path.is_relative_to(project_of(self.folder)):
                value = Path(os.path.relpath(path, self.folder)).as_posix()
            elif is_file:
                value = path.name
        self.portable.append(option + value)


def _checked(arguments: object) -> list[str]:
    if isinstance(arguments, list | tuple) and arguments:
        words = [os.fspath(word) if isinstance(word, os.PathLike) else word for word in arguments]
        if all(isinstance(word, str) and "\0" not in word for word in words):
            return words
    raise InputError(
        f"ft.Command was given {arguments!r:.80}, but it takes a list of the program and its "
        "arguments, each as text, such as ['node', 'agent.mjs']. No shell reads them."
    )


def _split_option(argument: str) -> tuple[str, str]:
    """`--prompt=a.txt` as its two parts. Any other argument is all value."""
    if argument.startswith("-") and "=" in argument:
        option, _, value = argument.partition("=")
        return f"{option}=", value
    return "", argument


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (pathlib raises for text too long to be a name)


def _is_installed(program: Path) -> bool:
    in_virtual_environment = (program.parent.parent / "pyvenv.cfg").exists()
    return in_virtual_environment or str(program.parent) in os.get_exec_path()
