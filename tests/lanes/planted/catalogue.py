"""Small kernels with one planted bug each, their corrected twins, and tricky correct kernels.

Each file in `cases/` is named for a kind of finding, and each table in it is the body of one
kernel, written as a diff: a line that starts with `-` is the bug, and one with `+` is the fix.
`// here` marks the lines on which the finding may be reported; a race has one for each party.
The files in `cases/modern/` are in OpenCL C 3.0, and run with sub-groups of 8.
"""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from simgpu.backend.signature import ImageFormat, Local
from simgpu.lanes.allocation import Allocation
from simgpu.lanes.launch import GroupLimits, Pointer
from tests.lanes.builtins.machines import AGAIN, LATEST, Picture, Simulated

FENCES = {"LOCAL": "CLK_LOCAL_MEM_FENCE", "GLOBAL": "CLK_GLOBAL_MEM_FENCE"}
SHORT_WORDS = {
    **FENCES,
    "IMAGE": "CLK_IMAGE_MEM_FENCE",
    **{x.upper(): f"memory_order_{x}" for x in ("relaxed", "acquire", "release", "acq_rel")},
    **{x.upper(): f"memory_scope_{x}" for x in ("work_item", "sub_group", "work_group", "device")},
}
TEXELS = {
    "ones": (np.ones((8, 8), np.float32), "FLOAT"),
    "one NaN": (np.where(np.arange(64).reshape(8, 8) == 9, np.nan, 1).astype(np.float32), "FLOAT"),
    "integers": (100 * np.arange(64, dtype=np.int32).reshape(8, 8), "SIGNED_INT32"),
}
IMAGE_PARAMETERS = {
    "": [],
    "read_only": ["__read_only image2d_t image"],
    "write_only": ["__write_only image2d_t image"],
    "read_write": ["__read_write image2d_t image"],
    "both": ["__read_only image2d_t image", "__write_only image2d_t target"],
}
STEP_LIMIT = 5000
GROUP_LIMITS = GroupLimits(1024, (1024, 1024, 64))
VALUE_KINDS = ("undefined-result", "assertion", "nan", "overflow")


@dataclass(frozen=True)
class Case:
    """A kernel over `items` work-items, in groups of `group`.

    It sees `i`, `l` and `g` (the global, local and group id), `n` (four less than `items`), and
    int arrays with an element for each work-item: `out` (zeros), `in` (0, 1, 2 ...), `fresh`
    (never written) and the local `shared`.
    """

    kind: str | None
    name: str
    body: str
    helpers: str = ""
    items: int = 64
    group: int = 16
    promise: str = ""
    """`read_only` or `write_only`: what the host says about `out`."""
    image: str = ""
    """`read_only`, `write_only` or `read_write`, to add an 8 x 8 `image` as a last parameter.

    With `both`, it is read-only, and is passed again as the write-only `target`.
    """
    texels: str = "ones"
    """What the image holds, as a key of `TEXELS`."""
    also: list[str] = field(default_factory=list)
    """Other kinds of finding that the bug may bring with it."""
    says: str = ""
    """Words that the finding must have, which tell its cause from others of the same kind."""
    options: list[str] = field(default_factory=list)
    """The build options."""
    left_to_driver: bool = False
    """The launch names no local size, and `group` is what the driver happens to choose."""

    def __str__(self):
        return self.name

    def source(self, fixed):
        image = "".join(f", {parameter}" for parameter in IMAGE_PARAMETERS[self.image])
        text = (
            f"{self.helpers}__kernel void k(__global int *out, __global const int *in,\n"
            f"    __global int *fresh, __local int *shared, int n{image}) {{\n"
            "  int i = get_global_id(0), l = get_local_id(0), g = get_group_id(0);\n"
            f"{self.body}}}\n"
        )
        text = re.sub(r"\w+", lambda word: SHORT_WORDS.get(word[0], word[0]), text)
        dropped = "-" if fixed else "+"
        kept = (line for line in text.splitlines() if not line.startswith(dropped))
        return "\n".join(re.sub(r"^[-+]", " ", line) for line in kept)

    @property
    def lines(self):
        numbered = enumerate(self.source(fixed=False).splitlines(), 1)
        return {number for number, line in numbered if line.endswith("// here")}

    def arguments(self, out, fresh):
        numbers = np.arange(self.items, dtype=np.int32)
        args = [out, numbers, fresh, Local(4 * self.group), np.int32(self.items - 4)]
        pixels, channel_type = TEXELS[self.texels]
        image = Picture(pixels, ImageFormat((8, 8), "R", channel_type))
        return args + [image, AGAIN][: len(IMAGE_PARAMETERS[self.image])]

    def run(self, fixed, seed=0, optimize=True):
        """Return `out`, and the findings of the launch and of the host's read of `out`."""
        nbytes = 4 * self.items
        promises = {self.promise: True} if self.promise else {}
        out = Pointer(Allocation(np.zeros(nbytes, np.uint8)), 0, nbytes, **promises)
        args = self.arguments(out, Pointer(Allocation.fresh(nbytes), 0, nbytes))
        result = Simulated(self.source(fixed), optimize, self.options).run(
            "k",
            args,
            self.items,
            self.group,
            seed=seed,
            step_limit=STEP_LIMIT,
            sub_group_size=8,
            checks=frozenset([self.kind]),
            left_to_driver=GROUP_LIMITS if self.left_to_driver else None,
        )
        findings = [
            *result.findings,
            *(note.finding for note in result.notes if note.argument == 0),
        ]
        return out.allocation.data.view(np.int32), findings

    def findings(self, fixed, seed=0, optimize=True):
        return self.run(fixed, seed, optimize)[1]


def _load():
    for path in sorted(Path(__file__).with_name("cases").rglob("*.toml")):
        for name, fields in tomllib.loads(path.read_text()).items():
            if path.parent.name == "modern":
                fields["options"] = [LATEST]
            yield Case(None if path.stem == "correct" else path.stem, name, **fields)


_ALL = list(_load())
_CASES = [case for case in _ALL if LATEST not in case.options]
BUGS = [case for case in _CASES if case.kind and case.kind not in VALUE_KINDS]
VALUE_BUGS = [case for case in _CASES if case.kind in VALUE_KINDS]
"""These only give a wrong value, so a real device can run them."""
CORRECT = [case for case in _CASES if not case.kind]
_MODERN = [case for case in _ALL if LATEST in case.options]
MODERN_BUGS = [case for case in _MODERN if case.kind]
MODERN_CORRECT = [case for case in _MODERN if not case.kind]
