"""Loads and stores: the values, their shadow, and the note of them for races and footprints."""

from __future__ import annotations

from simgpu.lanes.access.addressing import Addressing, Part
from simgpu.lanes.access.cursors import Cursor
from simgpu.lanes.flow.divergence import Values, merge
from simgpu.lanes.memory.segments import MemoryRegion, Spread, gather, scatter
from simgpu.lanes.values import taint as marks
from simgpu.lanes.values.affine import Affine, Value
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import Tainted, mark

_WARM_UP = 8


class Access(Addressing):
    """One load or store in the source."""

    def _settle_in(self, lanes: Lanes, region: MemoryRegion) -> None:
        """Give a single lane a cursor, once it has been alone long enough to pay for one."""
        lanes.visits += 1
        if lanes.visits > _WARM_UP and lanes.run.code.shortcuts and not self.proxy:
            if lanes.cursors is None:
                lanes.run.drop_cursors()
                lanes.run.alone, lanes.cursors = lanes, {}
            if self not in lanes.cursors or lanes.cursors[self].region is not region:
                lanes.cursors[self] = Cursor(self, lanes, region)

    def load(self, lanes: Lanes, pointer: Value, index: Value) -> Value:
        """Return the element, or a sequence of them if `count` is above 1."""
        if lanes.cursors is not None and (cursor := lanes.cursors.get(self)) is not None:
            element = cursor.seek(pointer, index)
            if element is not None:
                if self.count == 1 and cursor.memory.clean:
                    return cursor.view[element]
                return self.fetch(lanes, cursor.region, element, None)
        place = self.locate(lanes, pointer, index)
        if place is not None:
            if lanes.count == 1:
                self._settle_in(lanes, place[0])
            return self.read(lanes, *place)
        parts, suspect = self.parts(lanes, pointer, index)
        loaded = [self.read(part.lanes, *part.place) for part in parts]
        if self.count == 1:
            return mark(self.collect(lanes, parts, loaded), suspect)
        columns = [[values[component] for values in loaded] for component in range(self.count)]
        return [mark(self.collect(lanes, parts, column), suspect) for column in columns]

    def collect(self, lanes: Lanes, parts: list[Part], values: Values) -> Value:
        """Merge the results of the parts. A skipped lane gets 0, so that no finding follows."""
        places = [part.positions for part in parts if part.positions is not None]
        if len(places) < len(parts):
            return values[0]
        return merge(lanes, [slice(None), *places], [self.dtype.type(0), *values])

    def store(self, lanes: Lanes, pointer: Value, index: Value, *values: Value) -> None:
        if lanes.cursors is not None and (cursor := lanes.cursors.get(self)) is not None:
            element = cursor.seek(pointer, index)
            if element is not None:
                if self.count == 1 and cursor.memory.clean and type(values[0]) is self.number_type:
                    cursor.view[element] = values[0]
                else:
                    self.put(lanes, cursor.region, element, None, values)
                return
        place = self.locate(lanes, pointer, index)
        if place is not None:
            if lanes.count == 1:
                self._settle_in(lanes, place[0])
            self.write(lanes, *place, values)
            return
        for part in self.parts(lanes, pointer, index)[0]:
            self.write(part.lanes, *part.place, part.of(values))

    def read(self, lanes: Lanes, region: MemoryRegion, first: int, spread: Spread) -> Value:
        memory = region.memory
        if memory.history is not None:
            memory.history.log(self, region, lanes, first, spread, ())
        if region.touched is not None:
            region.touched[0].add(self.size, self.count, lanes, first, spread)
        return self.fetch(lanes, region, first, spread)

    def fetch(self, lanes: Lanes, region: MemoryRegion, first: int, spread: Spread) -> Value:
        memory = region.memory
        view = memory.views[self.dtype]
        if self.count == 1:
            value = gather(view, lanes, first, spread, memory.frozen)
            return value if memory.clean else self.shadowed(value, lanes, region, first, spread)
        values = [gather(view, lanes, first + each, spread) for each in range(self.count)]
        if memory.clean:
            return values
        return [
            self.shadowed(value, lanes, region, first + each, spread)
            for each, value in enumerate(values)
        ]

    def shadowed(
        self, value: Value, lanes: Lanes, region: MemoryRegion, first: int, spread: Spread
    ) -> Value:
        """Give a value that was just loaded the marks of its bytes."""
        shadow = region.memory.load_shadow(self.size, lanes, first, spread)
        if shadow is None:
            return value
        lanes.run.reports.sources[self.site.number] = region
        return marks.from_shadow(value, shadow, self.site.number, region.memory.division)

    def write(
        self, lanes: Lanes, region: MemoryRegion, first: int, spread: Spread, values: Values
    ) -> None:
        memory = region.memory
        if memory.history is not None:
            memory.history.log(self, region, lanes, first, spread, values)
        if region.touched is not None:
            region.touched[1].add(self.size, self.count, lanes, first, spread)
        self.put(lanes, region, first, spread, values)

    def put(
        self, lanes: Lanes, region: MemoryRegion, first: int, spread: Spread, values: Values
    ) -> None:
        memory = region.memory
        view = memory.views[self.dtype]
        for value in values:
            kind = type(value)
            if kind is Tainted:
                shadow = self.shadow_for(lanes, region, value.marks)
                memory.store_shadow(self.size, lanes, first, spread, shadow)
                value = value.value
            else:
                if not memory.clean:
                    memory.store_shadow(self.size, lanes, first, spread, None)
                if kind is Affine:
                    value = value.array()
            scatter(view, lanes, first, spread, value)
            first += 1

    def shadow_for(self, lanes: Lanes, region: MemoryRegion, suspect: Value) -> Value:
        """Return the shadow for a suspect value that is being stored, or report it."""
        highest = marks.highest(suspect)
        if highest >= marks.COMPUTED and region.space == "global":
            bad = suspect >= marks.COMPUTED
            use = f"is stored to `{region.name}`"
            lanes.run.reports.bad_value(lanes, suspect * bad, self.site, use)
            suspect = suspect * ~bad
        elif highest >= marks.ZERO_DIVISOR:
            region.memory.division = (highest & marks.ORIGIN) >> marks.ORIGIN_SHIFT
        return marks.to_shadow(suspect, self.size)
