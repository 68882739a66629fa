"""Write docs/reference.md from the public docstrings."""

import inspect
import re
from pathlib import Path

import gambit_bridge as gb

REFERENCE_PATH = Path(__file__).parents[1] / "docs" / "reference.md"
INTRODUCTION = """# API reference

Every name that `gambit_bridge` exports, from its docstring. `help()` adds an example that runs.
"""
METHODS = {
    "Answer": [name for name in vars(gb.Answer) if not name.startswith("_")],
    "Game": ["replace", "matrices", "parameters"],
    "Policy": ["load", "save", "draw", "decide", "audit"],
    "ROCGame": ["from_predictions", "from_functions"],
    "RandomizedThresholdClassifier": ["fit", "predict", "score_samples"],
}


def format_signature(name, member):
    """Return the signature of `member` without annotations, which its parameter list describes."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(member).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return re.sub(r"<function (\w+) at \w+>", r"\1", f"`{name}{inspect.Signature(parameters)}`")


def format_bullets(section):
    entries = re.findall(r"^(\S.*)((?:\n +.*)*)", section, re.MULTILINE)
    lines = []
    for heading, description in entries:
        name, _, type_name = heading.partition(" : ")
        title = f"`{name}` ({type_name})" if type_name else name
        lines.append(": ".join(filter(None, [f"- {title}", " ".join(description.split())])))
    return lines


def format_entry(name):
    member = getattr(gb, name)
    summary, *sections = re.split(r"\n\n(\w+)\n-+\n", inspect.getdoc(member))
    parts = dict(zip(sections[::2], sections[1::2]))
    has_signature = inspect.isfunction(member) or "Parameters" in parts
    lines = [
        f"### {name}",
        "",
        *([format_signature(name, member), ""] if has_signature else []),
        summary,
        "",
    ]
    for title in ("Parameters", "Attributes"):
        lines += format_bullets(parts.get(title, ""))
    lines += [
        line.replace("- ", "- Returns ", 1) for line in format_bullets(parts.get("Returns", ""))
    ]
    if inspect.isclass(member):
        for method_name, value in vars(member).items():
            value = getattr(value, "__func__", value)
            if inspect.isfunction(value) and value.__doc__ and method_name in METHODS.get(name, ()):
                first_paragraph = " ".join(inspect.getdoc(value).split("\n\n")[0].split())
                lines.append(f"- {format_signature('.' + method_name, value)}: {first_paragraph}")
    return "\n".join(lines).replace("``", "`").rstrip()


def format_page():
    def get_section_title(name):
        member = getattr(gb, name)
        if not inspect.isclass(member):
            return "Functions"
        if issubclass(member, Exception):
            return "Errors"
        is_model = issubclass(member, gb.Game) or hasattr(member, "fit")
        return "Games and the estimator" if is_model else "Results"

    text = INTRODUCTION
    for title in ("Games and the estimator", "Functions", "Results", "Errors"):
        entries = (format_entry(name) for name in gb.__all__ if get_section_title(name) == title)
        text += f"\n## {title}\n\n" + "\n\n".join(entries) + "\n"
    return text


if __name__ == "__main__":
    REFERENCE_PATH.write_text(format_page(), "utf-8")
