"""Kernel files from installed packages, put together as their hosts do before a build."""

from __future__ import annotations

import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from simgpu.clc import decode_source

PACKAGES = ("gputools", "silx", "pyFAI", "pyclesperanto_prototype", "pyopencl", "mako")
PIXELS = 1024
"""The size of the image that some hosts compile into their kernels."""
BINS = 16
GROUP = 64


class Unit(NamedTuple):
    """One program, as a driver is given it."""

    project: str
    name: str
    source: str
    options: tuple[str, ...] = ()


def missing_packages() -> list[str]:
    return [name for name in PACKAGES if find_spec(name) is None]


def folder_of(package: str) -> Path:
    """Find a package without importing it, so that its own dependencies need not be there."""
    spec = find_spec(package)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def _files(folder: Path) -> dict[str, str]:
    return {
        path.relative_to(folder).as_posix(): decode_source(path.read_bytes())
        for path in sorted(folder.rglob("*.cl"))
    }


def _defines(**values: object) -> tuple[str, ...]:
    return tuple(f"-D{name}={value}" for name, value in values.items())


_GPUTOOLS_FIELDS = {
    "DTYPE": "float",
    "CVAL": "0",
    "DEFAULT": "-INFINITY",
    "FSIZE_X": "3",
    "FSIZE_Y": "3",
    "FSIZE_Z": "3",
    "FUNC": "(val>res?val:res)",
    "FUNC2": "c1+0.5f*c0,c0",
    "FUNC3": "c2,c1,c0",
}
_SAMPLED = _defines(SAMPLER_FILTER="CLK_FILTER_LINEAR", SAMPLER_ADDRESS="CLK_ADDRESS_CLAMP")
_SEARCH = _defines(FS=1, BS=2)
_GPUTOOLS_OPTIONS = {
    "affine": _SAMPLED,
    "geometric_transform": (*_SAMPLED, *_defines(DTYPE="float", READ_IMAGE="read_imagef")),
    "map_coordinates": (*_SAMPLED, "-DDTYPE=float"),
    "scale": (_SAMPLED[0], *_defines(TYPENAME="float", READ_IMAGE="read_imagef")),
    "integral_image": ("-DDTYPE=float",),
    "convolve_sep": ("-DDTYPE=float",),
    "conv_spatial2": ("-DADDRESSMODE=CLK_ADDRESS_CLAMP",),
    "conv_spatial3": ("-DADDRESSMODE=CLK_ADDRESS_CLAMP",),
    **dict.fromkeys(("nlm2", "nlm3", "nlm_fast", "nlm_fast3", "nlm3_thresh"), _SEARCH),
}


def gputools() -> Iterator[Unit]:
    include = ("-I", str(folder_of("pyopencl") / "cl"))
    for name, text in _files(folder_of("gputools")).items():
        source = re.sub(r"\$\{(\w+)\}", lambda match: _GPUTOOLS_FIELDS[match[1]], text)
        stem = Path(name).stem
        yield Unit("gputools", stem, source, (*include, *_GPUTOOLS_OPTIONS.get(stem, ())))


# What each host puts before a file. A name with no project is of the file's own project.
_DOUBLE_WORD = "silx:doubleword"
_CSR = f"{_DOUBLE_WORD} preprocess memset ocl_azim_CSR"
_COLLECTIVE = "collective/reduction collective/scan collective/comb_sort"
_BEFORE = {
    "silx:sift/.*": "sift/sift",
    "silx:medfilt": "preprocess bitonic",
    "silx:statistics": "doubleword",
    "pyFAI:ocl_histo": f"deactivate_atomic64 {_DOUBLE_WORD} preprocess",
    "pyFAI:ocl_azim_(CSR|LUT)": f"{_DOUBLE_WORD} preprocess memset",
    "pyFAI:collective/(scan|comb_sort)": "collective/reduction",
    "pyFAI:medfilt": f"{_CSR} {_COLLECTIVE}",
    "pyFAI:sparsify": _CSR,
    "pyFAI:peakfinder": f"{_CSR} sparsify",
    "pyFAI:separate": f"{_DOUBLE_WORD} bitonic",
    "pyFAI:sigma_clip": f"{_DOUBLE_WORD} bitonic separate",
}
_IMAGE = _defines(NIMAGE=PIXELS)
_INTEGRATION = _defines(NIMAGE=PIXELS, NBINS=BINS, WORKGROUP_SIZE=GROUP, NLUT=8, ON_CPU=1)
_SPLITTING = _defines(
    BINS=BINS, NIMAGE=PIXELS, POS_SIZE=8 * PIXELS, SIZE=PIXELS, WORKGROUP_SIZE=GROUP, EPS=1.2e-07
)
_OPTIONS = {
    "silx:sift/.*": _defines(WORKGROUP_SIZE=128),
    "silx:image/.*": _defines(NB_COLOR=1),
    "silx:sparse": _defines(IMAGE_WIDTH=32, DTYPE="float", IDX_DTYPE="int"),
    "silx:convolution": _defines(USED_CONV_MODE=0),
    "silx:convolution_textures": _defines(USED_CONV_MODE=1, IMAGE_DIMS=2, FILTER_DIMS=2),
    "silx:(medfilt|preprocess)": _IMAGE,
    "pyFAI:(ocl_lut.*|ocl_hist_pixelsplit|reduction_test.*)": _SPLITTING,
    "pyFAI:.*": _INTEGRATION,
}


def silx_and_pyfai() -> Iterator[Unit]:
    texts = {}
    for project, folder in (("silx", "resources/opencl"), ("pyFAI", "resources/openCL")):
        for name, text in _files(folder_of(project) / folder).items():
            # Both hosts drop these lines, which are there for editors.
            texts[f"{project}:{name[:-3]}"] = re.sub(r"(?m)^#include .*", "", text)
    for key in texts:
        project, name = key.split(":")
        before = next((v for pattern, v in _BEFORE.items() if re.fullmatch(pattern, key)), "")
        keys = [part if ":" in part else f"{project}:{part}" for part in before.split()]
        source = "\n".join(texts[part] for part in dict.fromkeys([*keys, key]))
        options = next((v for pattern, v in _OPTIONS.items() if re.fullmatch(pattern, key)), ())
        yield Unit(project, name, source, options)


_AXES = ("width", "height", "depth")


def _position_type(key: str, text: str, default: str) -> str:
    """Return the type of the positions at which a kernel reads or writes the argument `key`.

    It tells what the host passes: a 2-D or a 3-D array, or, for floats, an image.
    """
    access = rf"(?:READ_{key}_IMAGE\s*\(\w+\s*,\s*\w+|WRITE_{key}_IMAGE\s*\(\w+)\s*,[\s(]*(\w+)"
    for word in re.findall(access, text):
        if match := re.search(rf"\b((?:int|float)[24])\s+{word}\b", text):
            return match[1]
        if re.fullmatch(r"(int|float)[24]", word):
            return str(word)
    return default


def _argument_macros(key: str, position: str) -> list[str]:
    """What pyclesperanto defines for an argument that holds floats."""
    dimensions = 2 if position.endswith("2") else 3
    integers, parts = ("int2", "x, y") if dimensions == 2 else ("int4", "x, y, z, 0")
    sizes = "".join(f"GET_IMAGE_{axis.upper()}(a), " for axis in _AXES)
    type, access = "__global float*", f"buffer{dimensions}df({sizes}a, b, c)"
    if position.startswith("float"):
        type, access = f"__read_only image{dimensions}d_t", "imagef(a, b, c)"
    return [
        f"CONVERT_{key}_PIXEL_TYPE clij_convert_float_sat",
        f"IMAGE_{key}_PIXEL_TYPE float",
        f"IMAGE_{key}_TYPE {''.join(f'int image_size_{key}_{axis}, ' for axis in _AXES)}{type}",
        f"POS_{key}_TYPE {integers}",
        f"POS_{key}_INSTANCE(x, y, z, t) ({integers})({parts})",
        f"READ_{key}_IMAGE(a, b, c) read_{access}",
        f"WRITE_{key}_IMAGE(a, b, c) write_{access}",
    ]


def pyclesperanto() -> Iterator[Unit]:
    files = _files(folder_of("pyclesperanto_prototype"))
    preamble = files["_tier0/preamble.cl"]
    for name, text in files.items():
        macros = ["MAX_ARRAY_SIZE 1000"]
        if "NUMBER_OF_HISTOGRAM_BINS" in text:
            macros.append("NUMBER_OF_HISTOGRAM_BINS 256")
        macros += [f"GET_IMAGE_{axis.upper()}(key) image_size_ ## key ## _{axis}" for axis in _AXES]
        default = "int2" if "2d" in name and "3d" not in name else "int4"
        for key in dict.fromkeys(re.findall(r"\bIMAGE_(\w+?)(?<!_PIXEL)_TYPE\b", text)):
            macros += _argument_macros(key, _position_type(key, text, default))
        parts = [*(f"#define {macro}" for macro in macros), *dict.fromkeys([preamble, text])]
        yield Unit("pyclesperanto", name.rpartition("kernels/")[2][:-3], "\n".join(parts))
