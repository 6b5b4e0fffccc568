"""Initialisers, flattened to constant bytes and assignments."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from simgpu.clc import ir, limits
from simgpu.clc.parse import expressions
from simgpu.clc.parse.parser import Parser
from simgpu.clc.parse.symbols import Declared
from simgpu.clc.semantics import convert, static
from simgpu.clc.semantics.builder import Text, use
from simgpu.clc.semantics.operators import Branch
from simgpu.clc.semantics.places import field_path, is_complete, load
from simgpu.clc.source import Position
from simgpu.clc.types import CHAR, INT, LONG, UCHAR, Array, Field, Pointer, Struct, Type, Vector

Aggregate = Array | Struct
_LONGEST_RANGE = 1 << 16


class _Part(NamedTuple):
    """A sub-object, and the indices and fields that lead to it."""

    type: Type
    offset: int = 0
    path: tuple[int | Field, ...] = ()


class _Entry(NamedTuple):
    part: _Part
    effects: list[ir.Stmt]
    value: ir.Expr


@dataclass(slots=True)
class _Cursor:
    """The next sub-object of an aggregate that has no value yet."""

    type: Aggregate
    whole: _Part
    index: int = 0

    @property
    def done(self) -> bool:
        if isinstance(self.type, Array):
            return 0 < self.type.length <= self.index
        fields = self.type.fields  # a last member with no length has no room for values
        return self.index >= len(fields) or not is_complete(fields[self.index].type)

    def take(self) -> _Part:
        index, (_, offset, path) = self.index, self.whole
        self.index += 1
        if isinstance(self.type, Array):
            element = self.type.element
            return _Part(element, offset + index * element.size, (*path, index))
        member = self.type.fields[index]
        if self.type.union:
            self.index = len(self.type.fields)
        return _Part(member.type, offset + member.offset, (*path, member))


@dataclass(slots=True)
class _Reader:
    """Reads one initialiser, with C99's designators and elided braces."""

    p: Parser
    entries: list[_Entry] = field(default_factory=list)
    length: int = 0
    """Of the outermost array, as far as the values reach."""

    def read(self, part: _Part) -> None:
        if self.p.token.text == "{":
            self._braced(part)
        else:
            self._store(part, self._operand())

    def _operand(self) -> Branch:
        with self.p.build.capture() as effects:
            return Branch(effects, expressions.assignment(self.p))

    def _braced(self, part: _Part) -> None:
        p = self.p
        pos = p.advance().pos
        p.descend()
        if isinstance(part.type, Aggregate):
            self._elements(_Cursor(part.type, part))
        elif p.token.text == "}" and isinstance(part.type, Vector):
            self.entries.append(_Entry(part, [], convert.change(ir.Const(INT, pos, 0), part.type)))
        elif isinstance(part.type, Vector):
            self._components(part, part.type, pos)
        else:
            self.read(part)
            p.accept(",")
        p.expect("}")
        p.ascend()

    def _components(self, part: _Part, type: Vector, pos: Position) -> None:
        p = self.p
        parts: list[ir.Expr] = []
        with p.build.capture() as effects:
            while not parts or (p.accept(",") and p.token.text != "}"):
                inner = _Reader(p)
                if p.token.text == "{":
                    inner.read(_Part(type.element))
                    _, own, value = inner.entries[0]
                else:
                    own, value = inner._operand()
                effects += own
                parts.append(load(p.build, value))
        self.entries.append(_Entry(part, effects, convert.compose(type, parts, pos)))

    def _elements(self, outer: _Cursor) -> None:
        p = self.p
        open = [outer]
        while p.token.text != "}":
            designated = p.token.text in (".", "[")
            repeats = 0
            if designated:
                open, repeats = self._designate(outer)
            while len(open) > 1 and open[-1].done:
                open.pop()
            first = len(self.entries), len(open), open[-1].index
            if open[-1].done:
                self._skip_excess()
            elif p.token.text == "{":
                part = open[-1].take()
                if designated:
                    self._forget(part)
                self._braced(part)
            else:
                self._place(open, self._operand())
            if repeats:
                self._repeat(open, repeats, first)
            if not outer.whole.path:
                self.length = max(self.length, outer.index)
            if not p.accept(","):
                break

    def _place(self, open: list[_Cursor], operand: Branch) -> None:
        """Give `operand` to the next sub-object, entering aggregates whose braces are left out."""
        value = operand.value
        if len(open) == 1 and not open[0].index and _takes_string(open[0].type, value):
            self._store(open[0].whole, operand)  # as in `char s[] = {"abc"}`
            open[0].index = open[0].whole.type.size or self.length
            return
        part = open[-1].take()
        while isinstance(part.type, Aggregate) and not _takes_whole(part.type, value):
            open.append(_Cursor(part.type, part))
            if open[-1].done:
                raise value.pos.error(f"'{part.type}' has no member to initialise")
            part = open[-1].take()
        self._store(part, operand)

    def _repeat(self, open: list[_Cursor], times: int, first: tuple[int, int, int]) -> None:
        """Give the next elements the value that the first of a range has just got."""
        start, depth, index = first
        entries, cursor = self.entries[start:], open[depth - 1]
        del open[depth:]
        if not all(isinstance(entry.value, ir.Const) and not entry.effects for entry in entries):
            raise self.p.token.pos.unsupported(
                "a range of indices with a value that is no constant"
            )
        at = len(cursor.whole.path)
        for _ in range(times):
            part = cursor.take()
            shift = (cursor.index - 1 - index) * part.type.size
            for (type, offset, path), _, value in entries:
                moved = _Part(type, offset + shift, part.path + path[at + 1 :])
                self.entries.append(_Entry(moved, [], value))

    def _designate(self, outer: _Cursor) -> tuple[list[_Cursor], int]:
        """Return where the designators lead, and how many more elements a range covers."""
        p = self.p
        open, repeats = [outer], 0
        while True:
            token, cursor = p.advance(), open[-1]
            if token.text == "[" and isinstance(cursor.type, Array):
                cursor.index = expressions.integer_constant(p, "an index in an initialiser")
                if cursor.done or not 0 <= cursor.index <= limits.OBJECT_BYTES:
                    raise token.pos.error(f"'{cursor.type}' has no element {cursor.index}")
                if p.accept("..."):
                    last = expressions.integer_constant(p, "an index in an initialiser")
                    if not cursor.index <= last < (cursor.type.length or _LONGEST_RANGE):
                        raise token.pos.error(f"'{cursor.type}' has no such range of elements")
                    repeats = last - cursor.index
                p.expect("]")
                if repeats > _LONGEST_RANGE or (repeats and p.token.text != "="):
                    raise token.pos.unsupported("a range of indices that is vast, or is not last")
            elif token.text == "." and isinstance(cursor.type, Struct):
                name = p.name()
                for step, member in enumerate(field_path(cursor.type, name.text, name.pos)):
                    cursor = _enter(open, name.pos) if step else cursor
                    assert isinstance(cursor.type, Struct)
                    cursor.index = cursor.type.fields.index(member)
                if cursor.done:
                    raise name.pos.error(f"{name} has no length, and cannot be initialised")
            else:
                raise token.pos.error(f"{token} cannot pick a part of '{cursor.type}'")
            if p.token.text not in (".", "["):
                p.expect("=")
                return open, repeats
            _enter(open, p.token.pos)

    def _forget(self, part: _Part) -> None:
        """Braces give the whole of `part` anew, so earlier values inside it do not count."""
        if isinstance(part.type, Aggregate):
            pos = self.p.token.pos
            zeros = bytes(self.p.build.new_data(part.type.size, pos))
            self.entries.append(_Entry(part, [], ir.Const(part.type, pos, zeros)))

    def _skip_excess(self) -> None:
        p = self.p
        p.options.warn(p.token.pos, "this initialiser has more values than there is room for")
        if p.accept("{"):
            p.descend()
            while p.token.text != "}":
                self._skip_excess()
                if not p.accept(","):
                    break
            p.expect("}")
            p.ascend()
        else:
            self._operand()

    def _store(self, part: _Part, operand: Branch) -> None:
        effects, value = operand
        type = part.type
        if isinstance(type, Array) and isinstance(value, Text) and _takes_string(type, value):
            data = value.data[: type.length or None]
            self.length = self.length if part.path else len(data)
            part = part._replace(type=Array(type.element, len(data)))
            value = ir.Const(part.type, value.pos, data)
        elif isinstance(type, Array):
            raise value.pos.error("an array is initialised with a list in braces")
        else:
            value = convert.implicit(self.p.options, load(self.p.build, value), type, value.pos)
        self.entries.append(_Entry(part, effects, value))


def _enter(open: list[_Cursor], pos: Position) -> _Cursor:
    part = open[-1].take()
    if not isinstance(part.type, Aggregate):
        raise pos.error(f"'{part.type}' has no parts that an initialiser can name")
    open.append(_Cursor(part.type, part))
    return open[-1]


def _takes_string(type: Type, value: ir.Expr) -> bool:
    return isinstance(value, Text) and isinstance(type, Array) and type.element in (CHAR, UCHAR)


def _takes_whole(type: Type, value: ir.Expr) -> bool:
    return (isinstance(type, Struct) and value.type is type) or _takes_string(type, value)


def _read(p: Parser, type: Type, pos: Position) -> tuple[Type, list[_Entry]]:
    """Return the entries, and `type` with the length that they give it if it had none."""
    reader = _Reader(p)
    reader.read(_Part(type))
    if isinstance(type, Array) and not type.length:
        type = Array(type.element, reader.length)
        if not type.length:
            raise pos.error("an array needs at least one element")
    return type, reader.entries


def _image(p: Parser, type: Type, entries: list[_Entry], pos: Position) -> bytes:
    data = p.build.new_data(type.size, pos)
    for part, _, value in entries:
        if isinstance(value, ir.Const):
            data[part.offset : part.offset + part.type.size] = static.bytes_of(value)
    return bytes(data)


def initialise_private(p: Parser, variable: ir.Variable) -> None:
    """Read an initialiser, and emit the statements that run it."""
    build, pos = p.build, variable.pos
    variable.type, entries = _read(p, variable.type, pos)
    whole = use(variable, pos)
    if len(entries) == 1 and entries[0].part == _Part(variable.type):
        _, effects, value = entries[0]
        build.statements += effects
        build.emit(ir.Assign(pos, whole, value))
        if variable.const and isinstance(value, ir.Const) and not isinstance(value.value, bytes):
            build.known[variable] = value
        return
    # Constants go into one image, except where an earlier computed value might overwrite them.
    computed: list[_Entry] = []
    fixed: list[_Entry] = []
    reach = 0
    for entry in entries:
        if isinstance(entry.value, ir.Const) and not entry.effects and entry.part.offset >= reach:
            fixed.append(entry)
        else:
            computed.append(entry)
            reach = max(reach, entry.part.offset + entry.part.type.size)
    build.emit(ir.Assign(pos, whole, ir.Const(whole.type, pos, _image(p, whole.type, fixed, pos))))
    for part, effects, value in computed:
        build.statements += effects
        build.emit(ir.Assign(value.pos, _place_of(whole, part, value.pos), value))


def _place_of(place: ir.Expr, part: _Part, pos: Position) -> ir.Expr:
    for step in part.path:
        if isinstance(step, Field):
            place = ir.Member(step.type, pos, place, step)
        else:
            assert isinstance(place.type, Array)
            place = ir.Index(place.type.element, pos, place, ir.Const(LONG, pos, step))
    return place


def initialise_constant(p: Parser, variable: ir.Variable) -> None:
    """Read an initialiser whose values must all be known before the run."""
    variable.type, entries = _read(p, variable.type, variable.pos)
    relocations = []
    fixed = []
    constant = None
    for part, effects, value in entries:
        target, addend = static.constant_address(value) or (None, 0)
        if isinstance(value.type, Pointer) and target and target.space in ("constant", "global"):
            relocations.append(ir.Relocation(part.offset, target, addend))
            continue
        constant = value if isinstance(value, ir.Const) else static.read_constant(value)
        if effects or constant is None:
            raise value.pos.error(f"the initialiser of '{variable.name}' must be a constant")
        fixed.append(_Entry(part, [], constant))
    variable.data = _image(p, variable.type, fixed, variable.pos)
    variable.relocations = tuple(relocations)
    fixed_for_good = variable.space == "constant" or variable.const
    if fixed_for_good and not isinstance(variable.type, Aggregate) and constant is not None:
        p.build.known[variable] = constant


def compound_literal(p: Parser, declared: Declared, pos: Position) -> ir.Expr:
    """`(type){...}`: an unnamed variable."""
    type = declared.type
    if not is_complete(type) and not isinstance(type, Array):
        raise pos.error(f"the size of '{type}' is unknown")
    if p.function is None or declared.space == "constant":
        variable = ir.Variable("(literal)", type, "constant", pos)
        initialise_constant(p, variable)
    else:
        variable = ir.Variable("(literal)", type, "private", pos, const=declared.const)
        initialise_private(p, variable)
        p.build.variables.append(variable)
    return use(variable, pos)
