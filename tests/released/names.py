"""`python -m tests.released.names` keeps this release's public names and their arguments."""

import inspect
import json
import pkgutil
from importlib import import_module
from pathlib import Path

import unicoder

HERE = Path(__file__).parent


def arguments_of(thing):
    """As in a `def`: `a`, `b=…`, `*c`, or `*, d` for a keyword. A class's are its constructor's."""
    if fields := getattr(thing, "model_fields", None):
        return [f"*, {name}{'' if f.is_required() else '=…'}" for name, f in fields.items()]
    try:
        parameters = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):  # a property, or an exception
        return []
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**",
             inspect.Parameter.KEYWORD_ONLY: "*, "}  # fmt: skip
    return [stars.get(p.kind, "") + p.name + "=…" * (p.default is not p.empty) for p in parameters]


def names_in(module):
    """Yields each function, class and method that it defines, less those with an underscore."""
    for name, thing in vars(module).items():
        if (
            not name.startswith("_")
            and callable(thing)
            and getattr(thing, "__module__", "") == module.__name__
        ):
            yield name, thing
            for member, value in vars(thing).items() if inspect.isclass(thing) else ():
                if not member.startswith(("_", "model_")) and hasattr(value, "__get__"):
                    yield f"{name}.{member}", getattr(thing, member)


def snapshot():
    found = (each.name for each in pkgutil.walk_packages(unicoder.__path__, "unicoder."))
    modules = map(import_module, ["unicoder", *(name for name in found if "__main__" not in name)])
    return {
        f"{module.__name__}:{name}": arguments_of(thing)
        for module in modules
        for name, thing in names_in(module)
    }


def offered():
    """Since 0.1.0, which did not say, only what docs/api.md lists is promised."""
    model = import_module("unicoder.api.load").Model
    names = {f"unicoder:{name}": getattr(unicoder, name) for name in unicoder.__all__}
    names |= {
        f"unicoder.api.load:Model.{name}": getattr(model, name)
        for name in ("embed", "predict", "probabilities")
    }
    return {name: arguments_of(thing) for name, thing in names.items() if callable(thing)}


if __name__ == "__main__":
    names = snapshot() if unicoder.__version__ == "0.1.0" else offered()
    lines = (
        f"{json.dumps(name)}: {json.dumps(each, ensure_ascii=False)}"
        for name, each in names.items()
    )
    with (HERE / f"{unicoder.__version__}.names.json").open("x", encoding="utf-8") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
