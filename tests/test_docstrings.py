"""Everything public is documented, and every example runs."""

import doctest
import inspect
import pkgutil
import re
from importlib import import_module, metadata

import pytest

import nearfit

MODULES = [found.name for found in pkgutil.walk_packages(nearfit.__path__, "nearfit.") if "__main__" not in found.name]
PUBLIC = [getattr(nearfit, name) for name in nearfit.__all__]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("nearfit.")


def own_members(holder):
    """The functions, classes and properties of a module or class that nearfit defines, and that are not private."""
    members = inspect.getmembers_static(holder)
    unwrapped = {name: getattr(member, "fget", getattr(member, "func", member)) for name, member in members}
    return {
        name: getattr(holder, name)
        for name, member in unwrapped.items()
        if not name.startswith("_") and is_ours(member) and (inspect.isroutine(member) or inspect.isclass(member))
    }


def test_every_example_runs(folder):
    results = [doctest.testmod(import_module(name), optionflags=doctest.NORMALIZE_WHITESPACE) for name in MODULES]
    assert sum(result.attempted for result in results) > 100
    assert not any(result.failed for result in results)


def test_whatever_has_a_public_name_has_a_docstring():
    undocumented = set()
    for module in map(import_module, MODULES):
        for name, item in own_members(module).items():
            if not inspect.getdoc(item):
                undocumented.add(f"{item.__module__}.{name}")
            for method in own_members(item) if inspect.isclass(item) else ():
                # A method may leave its docstring to the one that it overrides.
                if not any(inspect.getdoc(getattr(base, method)) for base in item.__mro__ if method in vars(base)):
                    undocumented.add(f"{name}.{method}")
    assert not undocumented


def undocumented_arguments(function, text):
    named = {name for names in re.findall(r"^([\w, *]+) : ", text, re.M) for name in re.findall(r"\w+", names)}
    return inspect.signature(function).parameters.keys() - named - {"self"}


@pytest.mark.parametrize(
    "item", [item for item in PUBLIC if not str(item.__name__).endswith("Warning")], ids=lambda item: item.__name__
)
def test_the_api_gives_every_argument_and_an_example(item):
    assert "Examples\n" in item.__doc__
    assert not undocumented_arguments(item, inspect.getdoc(item))
    for name, method in own_members(item).items() if inspect.isclass(item) else ():
        # The auto models call an encoder's three steps one by one. Users do not.
        if inspect.isfunction(method) and name not in ("extract", "learn", "finish"):
            assert not undocumented_arguments(method, inspect.getdoc(method)), name


def test_the_version():
    assert nearfit.__version__ == metadata.version("nearfit")
