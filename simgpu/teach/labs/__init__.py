"""The labs that `simgpu lab` hands out. Each is a script with its solution; see docs/labs.md."""

from __future__ import annotations

import ast
import sys
from importlib import resources
from pathlib import Path

from simgpu.errors import ArgumentError, shown, suggestion
from simgpu.lab.handout import handout

COURSE = {
    "Kernels": ("first-index", "guard", "two-axes", "histogram", "group-sum"),
    "The host": ("crop", "promises", "converge", "wait", "events", "map"),
    "Fast kernels": ("coalescing", "branches", "banks", "tiling"),
    "Fast hosts": ("overlap", "halos", "cache"),
}
LABS = tuple(name for names in COURSE.values() for name in names)


def script_of(name: str) -> str:
    """Return the teacher's script of a lab that ships with simgpu, or of a `.py` file."""
    if name.endswith(".py"):
        try:
            return Path(name).read_text(encoding="utf-8-sig")
        except (OSError, ValueError) as error:
            raise ArgumentError(f"cannot read the lab {name}: {error}") from None
    if name not in LABS:
        raise ArgumentError(f"there is no lab {shown(name)}; {suggestion(name, LABS)}")
    return (resources.files(__package__) / f"{name.replace('-', '_')}.py").read_text("utf-8")


def print_contents() -> None:
    print("`simgpu lab NAME` writes a script with a gap to fill. Run it, and it grades itself.")
    for heading, names in COURSE.items():
        print(f"\n{heading}")
        for name in names:
            title = (ast.get_docstring(ast.parse(script_of(name))) or "").partition("\n")[0]
            print(f"  {name:14}{title}")


def hand_out(name: str, target: str | None, *, solved: bool) -> None:
    """Write the student's script, or with the target "-" print it. No file is overwritten."""
    text = handout(script_of(name), solved=solved)
    if target == "-":
        sys.stdout.write(text)
        return
    stem = Path(name).stem.replace("-", "_")
    path = Path(target or f"lab_{stem}{'_solution' * solved}.py")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ArgumentError(
            f"{path} exists, and may have your work in it; remove it, or give another file name"
        ) from None
    except (OSError, ValueError) as error:
        raise ArgumentError(f"cannot write {path}: {error}") from None
    print(f"Wrote {path}. Read it, {'' if solved else 'fill in YOUR CODE, '}and run: python {path}")
