"""Finds a package's handler and imports it, as if nothing had been imported ahead."""

import importlib
import importlib.machinery
import importlib.util
import logging
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from fdk.version import VERSION as FDK_VERSION
from fnserver_site import read_path_files
from replies import RUNTIME_FOLDER, print_error

Handler = Callable[..., Any]

# Where the build puts the programs that requirements install.
SCRIPTS = ".bin"
SERVERS_FOLDER = os.path.join(RUNTIME_FOLDER, "servers")


def load(directory: str, handler: str) -> Handler:
    """Returns what `module.name` or `module:name` names, or exits saying why not."""
    module_name, _, function_name = (handler or "handler").replace(":", ".").rpartition(".")
    module_name = module_name.replace("/", ".") or "func"
    entries = os.listdir(directory)
    enter(directory, entries)
    try:
        file = only_file(entries)
        module = import_file(module_name, file) if file else importlib.import_module(module_name)
        function: Handler = getattr(module, function_name)
    except (Exception, SystemExit) as error:
        print_error(error)
        sys.exit(f"The handler {module_name}.{function_name} could not be loaded.")
    if not callable(function):
        sys.exit(f"The handler {module_name}.{function_name} is not a function.")
    return function


def enter(directory: str, entries: list[str]) -> None:
    """Makes the process look as if it had started in a virtualenv that holds the package."""
    os.chdir(directory)
    sys.path[0] = directory
    sys.dont_write_bytecode = True
    # Otherwise each process that multiprocessing spawns would import the runtime.
    del sys.modules["__main__"].__file__
    forget_shadowed_modules(entries)
    if SCRIPTS in entries:
        os.environ["PATH"] = os.pathsep.join([f"{directory}/{SCRIPTS}", *os.get_exec_path()])
    read_path_files(directory, entries)


def only_file(entries: list[str]) -> str | None:
    sources = [entry for entry in entries if entry != "__pycache__"]
    if len(sources) == 1 and os.path.isfile(sources[0]):
        return os.path.abspath(sources[0])
    return None


class OnlyFile:
    """Finds a package's only file under the name of the handler's module."""

    def __init__(self, name: str, path: str) -> None:
        # The loader is named because the file need not end in .py.
        loader = importlib.machinery.SourceFileLoader(name, path)
        self.spec = ModuleSpec(name, loader, origin=path)
        self.spec.has_location = True
        self.loader = loader

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return self.spec if name == self.spec.name else None


def import_file(name: str, path: str) -> ModuleType:
    file = OnlyFile(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(file.spec)
    file.loader.exec_module(module)
    return module


def forget_shadowed_modules(entries: list[str]) -> None:
    """Lets the package's modules win over those of the same name that were imported ahead."""
    names = (module_of(entry) for entry in entries if entry.partition(".")[0] in sys.modules)
    shadowed = {name for name in names if name and not is_part_of_interpreter(name)}
    if f"fdk-{FDK_VERSION}.dist-info" in entries:
        shadowed.discard("fdk")
    if "fdk" in shadowed:
        # The package's FDK adds its own.
        logging.getLogger().handlers.clear()
    shadowed.update(private_modules())
    for name in [name for name in sys.modules if name.partition(".")[0] in shadowed]:
        del sys.modules[name]


def private_modules() -> list[str]:
    """The runtime's own modules and its web servers, which go on working once forgotten."""
    folders = (RUNTIME_FOLDER, SERVERS_FOLDER)
    names = (entry.removesuffix(".py") for folder in folders for entry in os.listdir(folder))
    return [name for name in names if name in sys.modules]


def module_of(entry: str) -> str | None:
    name, dot, suffix = entry.partition(".")
    is_module = dot + suffix in importlib.machinery.all_suffixes()
    return name if is_module or os.path.isfile(f"{entry}/__init__.py") else None


def is_part_of_interpreter(name: str) -> bool:
    """Whether Python finds this module before it looks at any directory."""
    frozen = importlib.machinery.FrozenImporter.find_spec(name) is not None
    return frozen or name in sys.builtin_module_names or name == "__main__"
