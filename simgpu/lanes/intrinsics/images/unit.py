"""The loads and stores behind image functions. An image is the address of its pixels."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from simgpu.backend.signature import ImageFormat, Sampler
from simgpu.clc import ir
from simgpu.lanes.access.loadstore import Access
from simgpu.lanes.findings import CheckSite
from simgpu.lanes.flow.divergence import Values, blend, merge, narrow
from simgpu.lanes.intrinsics.images import sampling as images
from simgpu.lanes.intrinsics.images import texels
from simgpu.lanes.intrinsics.math.entry import as_value
from simgpu.lanes.intrinsics.portability import inexact
from simgpu.lanes.memory.segments import REGION_SHIFT
from simgpu.lanes.races.history import AccessKind
from simgpu.lanes.values import taint as marks
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import CLEAN, derived, mark, plain, taint_of, where, worst

NO_SAMPLER = 0xFFFF
_ADDRESSING = {bits: name for name, bits in ir.SAMPLER_ADDRESSING.items()}
_ADDRESSING_BITS = 0xE


def sampler_bits(sampler: Sampler) -> int:
    bits = ir.SAMPLER_ADDRESSING[sampler.addressing] | ir.SAMPLER_FILTER[sampler.filter]
    return bits | ir.SAMPLER_NORMALIZED * sampler.normalized


def _sampler(bits: int) -> Sampler | None:
    if bits == NO_SAMPLER:
        return None
    return Sampler(
        bool(bits & ir.SAMPLER_NORMALIZED),
        _ADDRESSING.get(bits & _ADDRESSING_BITS, "NONE"),  # type: ignore[arg-type]
        "LINEAR" if bits & ir.SAMPLER_FILTER["LINEAR"] else "NEAREST",
    )


def _format(lanes: Lanes, image: Value) -> ImageFormat:
    return lanes.run.images[int(image) >> REGION_SHIFT]


def _by_value(value: Value) -> Iterator[tuple[Value, Indices]]:
    for each in np.unique(value):
        yield each, (value == each).nonzero()[0]


def image_property(lanes: Lanes, image: Value, name: str) -> Value:
    form = _format(lanes, image)
    properties = {
        **dict(zip(("width", "height", "depth"), (*form.size, 1, 1), strict=False)),
        "channel_order": texels.ORDER_CODES[form.order],
        "channel_data_type": texels.TYPE_CODES[form.channel_type],
    }
    return np.uint64(form.size[-1]) if name == "array_size" else np.int32(properties[name])


class ImageCall:
    """One call of `read_image*` or `write_image*`."""

    def __init__(self, site: CheckSite, suffix: str, layered: bool) -> None:
        self.site, self.suffix, self.layered = site, suffix, layered
        self._accesses: dict[texels.TexelLayout, Access] = {}

    def _access(self, form: ImageFormat, kind: AccessKind) -> Access:
        layout = texels.layout(form)
        if layout.suffix != self.suffix:
            raise self.site.pos.unsupported(
                f"{self.site.name} is undefined on an image of CL_{form.channel_type}; "
                f"use {self.site.name.removesuffix(self.suffix)}{layout.suffix}"
            )
        if layout not in self._accesses:
            size = layout.dtype.itemsize
            self._accesses[layout] = Access(
                self.site, kind, layout.dtype, layout.count, align=size, scale=size * layout.count
            )
        return self._accesses[layout]

    def _locate(
        self, lanes: Lanes, image: Value, sampler: Sampler | None, coords: Values
    ) -> list[images.Tap]:
        """Return the texels, with indices marked as the coordinates are."""
        form, reports = _format(lanes, image), lanes.run.reports
        coords = coords[: len(form.size)]
        values = tuple(plain(coord) for coord in coords)
        taps, outside = images.locate(form, sampler, as_value(values), self.layered)
        suspect = worst(map(taint_of, coords))
        if outside is not None and outside.any():
            outside = outside & (suspect < marks.UNWRITTEN)
            if news := reports.first("out-of-bounds", self.site, lanes, outside):
                position, item, count = news
                at = tuple(np.broadcast_to(value, lanes.count)[position].item() for value in values)
                name = lanes.run.regions[int(image) >> REGION_SHIFT].name
                size = " x ".join(map(str, form.size))
                summary = f"{item} {self.site.role}s `{name}` at {at}, and the image is {size}"
                fix = "guard the coordinates"
                if self.site.role == "read":
                    fix += ", or use a sampler with CLK_ADDRESS_CLAMP_TO_EDGE or CLK_ADDRESS_CLAMP"
                reports.add("out-of-bounds", self.site, item, count, summary, fix=fix)
            suspect = worst((suspect, where(outside, marks.REPORTED)))
        smooth = sampler is not None and sampler.filter == "LINEAR"
        suspect = taint_of(derived(np.float32(0), suspect, smooth))
        return [tap._replace(index=mark(tap.index[()], suspect)) for tap in taps]

    def read(self, lanes: Lanes, image: Value, bits: Value, *coords: Value) -> Values:
        if type(plain(bits)) is np.ndarray:
            places, colours = [], []
            for each, positions in _by_value(plain(bits)):
                part, *narrowed = narrow(lanes, positions, coords)
                places.append(positions)
                colours.append(self.read(part, image, each, *narrowed))
            return [merge(lanes, places, column) for column in zip(*colours, strict=True)]

        form, sampler = _format(lanes, image), _sampler(int(plain(bits)))
        access = self._access(form, AccessKind.READ)
        taps = self._locate(lanes, image, sampler, coords)
        loaded, found = [], []
        for tap in taps:
            texel = access.load(lanes, image, tap.index)
            stored = [texel] if access.count == 1 else texel
            loaded.append(tuple(map(plain, stored)))
            found.append([self._reaching(tap, taint_of(value)) for value in stored])
        colour = [component[()] for component in images.blend(form, taps, loaded)]

        layout = texels.layout(form)
        filtered = taps[0].weight is not None
        for channel, components in enumerate(layout.channels):
            suspect = worst(each[channel] for each in found)
            for component in map("rgba".index, components):
                copied = not filtered and layout.dtype == colour[component].dtype
                colour[component] = (mark if copied else derived)(colour[component], suspect)
        if not lanes.run.track:
            return colour
        integers = plain(coords[0]).dtype.kind != "f"
        # The specification sets no limit on the error of filtering or of normalised coordinates.
        open_ = sampler is not None and (
            filtered or sampler.normalized or images.undefined_use(sampler, integers, self.suffix)
        )
        if open_:
            return [mark(component, np.uint32(marks.UNSPECIFIED)) for component in colour]
        return [inexact(lanes, component) for component in colour] if layout.normalized else colour

    @staticmethod
    def _reaching(tap: images.Tap, suspect: Value) -> Value:
        """Drop the marks of a texel in the lanes where it has no share in the result."""
        if suspect is not CLEAN and tap.border is not None:
            suspect = blend(tap.border, CLEAN, suspect)
        if suspect is not CLEAN and tap.weight is not None:
            suspect = blend(tap.weight == 0, CLEAN, suspect)
        return suspect

    def write(self, lanes: Lanes, image: Value, *args: Value) -> None:
        """Take the coordinates, and then the four components of the colour."""
        form, colour = _format(lanes, image), args[-4:]
        access, layout = self._access(form, AccessKind.WRITE), texels.layout(form)
        (tap,) = self._locate(lanes, image, None, args[:-4])
        stored = []
        for value, source in zip(
            layout.encode(tuple(map(plain, colour))), layout.sources, strict=True
        ):
            copied = value.dtype == plain(colour[source]).dtype
            value = (mark if copied else derived)(value[()], taint_of(colour[source]))
            if lanes.run.track and not copied and self.suffix == "f":
                value = mark(value, np.uint32(marks.UNSPECIFIED))  # devices round as they like
            stored.append(value)
        access.store(lanes, image, tap.index, *stored)
