"""The loads and stores behind the image functions, and the rules for images and samplers."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from simgpu.backend.signature import ImageFormat, Sampler
from simgpu.clc import ir
from simgpu.lanes.access.loadstore import LoadStore
from simgpu.lanes.findings import Findings
from simgpu.lanes.flow.divergence import blend, merge, narrow
from simgpu.lanes.intrinsics.images import sampling, texels
from simgpu.lanes.intrinsics.images.unfenced import Unfenced
from simgpu.lanes.intrinsics.math.entry import as_value
from simgpu.lanes.memory.addresses import TAG_SHIFT
from simgpu.lanes.memory.regions import AddressSpace, MemoryRegion
from simgpu.lanes.sites import AccessSite, CheckSite
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import Value, Values
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import CLEAN, derived, plain, taint_of, tainted, where, worst

NO_SAMPLER = 0xFFFF
_ADDRESSING = {bits: name for name, bits in ir.SAMPLER_ADDRESSING.items()}
_ADDRESSING_BITS = 0xE


class ImageSite(NamedTuple):
    """One call of `read_image*` or `write_image*`."""

    access: AccessSite
    """Its type and its count are filled in when the image's format is known."""
    suffix: str
    layered: bool
    misuses: dict[sampling.Misuse, CheckSite]
    """Each way in which a read can be undefined has a site, which words the finding."""

    @property
    def check(self) -> CheckSite:
        return self.access.check

    def taint_of(self, misuse: sampling.Misuse) -> Value:
        return taints.made_at(taints.UNDEFINED, self.misuses[misuse].number)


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


@functools.lru_cache(maxsize=1024)
def _texel_access(access: AccessSite, layout: texels.TexelLayout) -> AccessSite:
    size, count = layout.dtype.itemsize, layout.count
    return dataclasses.replace(
        access, dtype=layout.dtype, count=count, align=size, scale=size * count
    )


class Images:
    """The unit for the image functions."""

    def __init__(
        self,
        findings: Findings,
        memory: LoadStore,
        space: AddressSpace,
        formats: dict[int, ImageFormat],
    ) -> None:
        """`formats` has the format of each image by the number of its parameter."""
        self._findings, self._memory = findings, memory
        self._space, self._formats = space, formats
        self._normalized: dict[int, bool] = {}
        """Each image that has been sampled has the first sampler's flag here."""
        self._unfenced = Unfenced()

    def fence(self, lanes: Lanes, flags: Value) -> None:
        self._unfenced.fence(lanes, plain(flags) & ir.IMAGE_FENCE != 0)

    def format_of(self, image: Value) -> ImageFormat:
        return self._formats[self._region_of(image).object.number]

    def query(self, lanes: Lanes, image: Value, name: str) -> Value:
        """Return what `get_image_<name>` gives."""
        form = self.format_of(image)
        answers = {
            **dict(zip(("width", "height", "depth"), (*form.size, 1, 1), strict=False)),
            "channel_order": texels.ORDER_CODES[form.order],
            "channel_data_type": texels.TYPE_CODES[form.channel_type],
        }
        return np.uint64(form.size[-1]) if name == "array_size" else np.int32(answers[name])

    def read(
        self, lanes: Lanes, site: ImageSite, image: Value, bits: Value, *coords: Value
    ) -> Values:
        """Return the four components of a colour. `bits` is the sampler, or `NO_SAMPLER`."""
        if type(bits := plain(bits)) is np.ndarray:
            places, colours = [], []
            for each in np.unique(bits):
                places.append((bits == each).nonzero()[0])
                theirs, *narrowed = narrow(lanes, places[-1], coords)
                colours.append(self.read(theirs, site, image, each, *narrowed))
            return [merge(lanes, places, column) for column in zip(*colours, strict=True)]

        form, sampler = self.format_of(image), _sampler(int(bits))
        layout, coords = texels.layout(form), coords[: len(form.size)]
        misuse = sampling.misuse(layout, sampler, plain(coords[0]).dtype.kind != "f", site.suffix)
        misuse = misuse or self._conflict(image, sampler)
        if misuse is sampling.Misuse.CHANNEL_TYPE:
            colour = [texels.COLOUR_TYPES[site.suffix](0)] * 4
        else:
            colour = self._sample(lanes, site, image, sampler, coords)
        if misuse is not None:
            taint = site.taint_of(misuse)
        elif plain(coords[0]).dtype.kind == "f":
            finite = functools.reduce(np.logical_and, (np.isfinite(plain(x)) for x in coords))
            taint = where(~finite, site.taint_of(sampling.Misuse.NOT_FINITE))
        else:
            return colour
        return [tainted(component, taint) for component in colour]

    def write(self, lanes: Lanes, site: ImageSite, image: Value, *args: Value) -> None:
        """Store a colour. The arguments are the coordinates, and then its four components."""
        form, colour = self.format_of(image), args[-4:]
        layout = texels.layout(form)
        access, index = self.written_texel(lanes, site, image, args)
        if layout.suffix != site.suffix:
            self._report_channel_type(lanes, site.check, form, layout)
            stored = [tainted(layout.dtype.type(0), np.uint64(taints.UNSPECIFIED))] * layout.count
        else:
            stored = [
                _converted(value[()], colour[source])
                for value, source in zip(
                    layout.encode(tuple(map(plain, colour))), layout.sources, strict=True
                )
            ]
        self._memory.store(lanes, access, image, index, *stored)
        if (object := self._region_of(image).object).read_write:
            self._unfenced.write(lanes, object, math.prod(form.size), plain(index))

    def written_texel(
        self, lanes: Lanes, site: ImageSite, image: Value, args: Values
    ) -> tuple[AccessSite, Value]:
        """Return the access that a `write` with these arguments makes, and its index."""
        form = self.format_of(image)
        (tap,) = self._locate(lanes, site, image, None, args[: len(form.size)])
        return _texel_access(site.access, texels.layout(form)), tap.index

    def _conflict(self, image: Value, sampler: Sampler | None) -> sampling.Misuse | None:
        """Say how a read is at odds with the kernel's other uses of its image, if it is."""
        region = self._region_of(image)
        if not (region.segment.frozen or region.object.read_write):
            return sampling.Misuse.ALSO_WRITTEN
        if sampler is None:
            return None
        first = self._normalized.setdefault(int(image), sampler.normalized)
        return None if first == sampler.normalized else sampling.Misuse.SAMPLERS_DISAGREE

    def _region_of(self, image: Value) -> MemoryRegion:
        return self._space.regions[int(image) >> TAG_SHIFT]

    def _sample(
        self, lanes: Lanes, site: ImageSite, image: Value, sampler: Sampler | None, coords: Values
    ) -> list[Value]:
        form = self.format_of(image)
        layout, taps = texels.layout(form), self._locate(lanes, site, image, sampler, coords)
        access, loaded, found = _texel_access(site.access, layout), [], []
        for tap in taps:
            texel = self._memory.load(lanes, access, image, tap.index)
            stored = [texel] if access.count == 1 else texel
            loaded.append(tuple(map(plain, stored)))
            found.append([_reaching(tap, taint_of(value)) for value in stored])
        colour = [component[()] for component in sampling.blend(form, taps, loaded)]
        filtered, stale = taps[0].weight is not None, CLEAN
        if (object := self._region_of(image).object).read_write:
            own = self._unfenced.holds(lanes, object, plain(taps[0].index))
            stale = where(own, site.taint_of(sampling.Misuse.NOT_FENCED))
        for channel, components in enumerate(layout.channels):
            taint = worst((stale, *(each[channel] for each in found)))
            if filtered:
                finite = np.isfinite(colour[layout.sources[channel]])
                misuse = site.taint_of(sampling.Misuse.FILTERS_NOT_FINITE)
                taint = worst((taint, where(~finite, misuse)))
            for component in map("rgba".index, components):
                copied = not filtered and layout.dtype == colour[component].dtype
                colour[component] = (tainted if copied else derived)(colour[component], taint)
        return colour

    def _locate(
        self, lanes: Lanes, site: ImageSite, image: Value, sampler: Sampler | None, coords: Values
    ) -> list[sampling.Tap]:
        """Return the texels, with indices that are tainted as the coordinates are."""
        form, values = self.format_of(image), tuple(map(plain, coords))
        taps, outside = sampling.locate(form, sampler, as_value(values), site.layered)

        def indices(*moved: Value) -> list[Value]:
            found = sampling.locate(form, sampler, as_value(moved), site.layered).taps
            return [found[0].index[()]]

        taint = worst(map(taint_of, coords))
        if taint is not CLEAN:  # an inexact coordinate matters only near the edge of a texel
            taint = taint_of(taints.through(indices, coords)[0])
        if outside is not None and outside.any():
            outside = outside & (taint < taints.UNWRITTEN)
            self._report_outside(lanes, site.access, image, values, outside)
            taint = worst((taint, where(outside, taints.REPORTED)))
        return [tap._replace(index=tainted(tap.index[()], taint)) for tap in taps]

    def _report_outside(
        self, lanes: Lanes, site: AccessSite, image: Value, coords: Values, among: Value
    ) -> None:
        if culprit := self._findings.first("out-of-bounds", site.check, lanes, among):
            at = tuple(np.broadcast_to(x, lanes.count)[culprit.position].item() for x in coords)
            name = self._region_of(image).object
            size = " x ".join(map(str, self.format_of(image).size))
            summary = f"{culprit.item} {site.verb} {name} at {at}, and the image is {size}"
            fix = "guard the coordinates"
            if not site.writes:
                fix += ", or use a sampler with CLK_ADDRESS_CLAMP_TO_EDGE or CLK_ADDRESS_CLAMP"
            self._findings.add("out-of-bounds", site.check, culprit.item, summary, fix)

    def _report_channel_type(
        self, lanes: Lanes, site: CheckSite, form: ImageFormat, layout: texels.TexelLayout
    ) -> None:
        if culprit := self._findings.first("undefined-result", site, lanes, None):
            summary = f"{culprit.item} calls {site.name} on an image of CL_{form.channel_type}"
            fix = f"use write_image{layout.suffix}, or an image of another channel type"
            self._findings.add("undefined-result", site, culprit.item, summary, fix)


def _converted(stored: Value, component: Value) -> Value:
    """Give what a write stores the taint of the colour's component that it was made from."""
    copied = stored.dtype == plain(component).dtype
    return (tainted if copied else derived)(stored, taint_of(component))


def _reaching(tap: sampling.Tap, taint: Value) -> Value:
    """Drop the taint of a texel in the lanes where it has no share in the result."""
    if taint is not CLEAN and tap.border is not None:
        taint = blend(tap.border, CLEAN, taint)
    if taint is not CLEAN and tap.weight is not None:
        taint = blend(tap.weight == 0, CLEAN, taint)
    return taint
