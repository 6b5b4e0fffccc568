"""Random statements, one to a line. Every function folds what it computes into its `hash`."""

import itertools
from dataclasses import dataclass, field

from simgpu.clc.types import INT, INTEGERS, UINT, ULONG, UNSIGNED, VECTOR_WIDTHS, Vector, shaped
from tests.lanes.random_programs.expressions import Name, Scope
from tests.lanes.random_programs.risks import risky_statements

MAX_NESTING = 3
MAX_TURNS = 4


@dataclass(frozen=True)
class Record:
    """A struct type: its name, and the spelling and type of each number or vector in it."""

    name: str
    members: tuple[tuple[str, object], ...]


def fold(text, type):
    if isinstance(type, Vector):
        text = " + ".join(f"{2 * i + 1}UL * {text}.s{i:x}" for i in range(type.width))
    return f"hash = hash * 31 + ({text});"


def indented(lines):
    return ["  " + line for line in lines]


@dataclass
class Body(Scope):
    """A scope in which statements are written."""

    record: Record | None = None
    procedures: list[tuple] = field(default_factory=list)
    """The name and pointee type of each helper that writes through a pointer."""
    records: tuple[str, ...] = ()
    jumps: tuple[str, ...] = ()
    """The statements that may leave this block."""
    nesting: int = 0
    serial: itertools.count = field(default_factory=itertools.count)
    declared: list[tuple] = field(default_factory=list)

    def fresh(self, prefix):
        return f"{prefix}{next(self.serial)}"

    def inner(self, **changes):
        return self.nested(nesting=self.nesting + 1, declared=[], **changes)

    def choices(self):
        if self.takes_a_risk():
            return [lambda: risky_statements(self)]
        simple = [self.declare, self.assign, self.assign, self.update, self.update, self.observe]
        simple += [self.rng.choice([self.array, self.struct, self.union, self.pointer])]
        simple += [self.rng.choice([self.call, self.side_effect, self.late_value]), self.jump]
        if self.nesting >= MAX_NESTING:
            return simple
        return [*simple, self.branch, self.branch, self.loop, self.loop, self.switch, self.goto]

    def statements(self, count):
        lines = [line for _ in range(count) for line in self.rng.choice(self.choices())()]
        return lines + [fold(*each) for each in self.declared]

    def block(self, **changes):
        return indented(
            self.inner(**changes).statements(self.rng.randint(1, 3 - self.nesting // 2))
        )

    def steering(self):
        """Return a shallow scope, often of uniform values, so that both kinds of flow occur."""
        return (self.uniform if self.rng.random() < 0.3 else self).nested(depth=2)

    def variable(self, spelling, type, addressable=True):
        self.names.append(Name(spelling, type, writable=True, addressable=addressable))
        self.declared.append((spelling, type))

    def declare(self, type=None):
        type, name = type or self.any_type(), self.fresh("v")
        source = self.uniform if self.rng.random() < 0.3 else self
        line = f"{type} {name} = {source.converting_to(type)};"
        self.variable(name, type)
        return [line]

    def late_value(self):
        type, name = self.any_type(), self.fresh("v")
        first, second = self.converting_to(type), self.converting_to(type)
        lines = [f"{type} {name};", f"if {self.test()} {name} = {first}; else {name} = {second};"]
        self.variable(name, type)
        return lines

    def test(self):
        return f"({self.steering().condition()})"

    def array(self):
        type, name, length = self.any_type(), self.fresh("a"), self.rng.randint(2, 6)
        shallow = self.nested(depth=1)
        values = [shallow.of_type(type) for _ in range(self.rng.randint(1, length))]
        self.names += 2 * [Name(lambda s: f"{name}[{s.index(length)}]", type, True, False, True)]
        self.declared += [(f"{name}[{index}]", type) for index in (0, length - 1)]
        return [f"{type} {name}[{length}] = {{{', '.join(values)}}};"]

    def struct(self):
        name, rng = self.fresh("s"), self.rng
        if self.records and rng.random() < 0.6:
            a, b = rng.choice(self.records), rng.choice(self.records)
            value = rng.choice(
                [f"{self.test()} ? {a} : {b}", f"{self.record.name}_next({b}, hash)"]
            )
            return [f"{a} = {value};"]
        values = [self.nested(depth=1).of_type(type) for _, type in self.record.members[:2]]
        for member, type in self.record.members:
            self.variable(f"{name}.{member}", type)
        self.records += (name,)
        return [f"{self.record.name} {name} = {{{', '.join(values)}}};"]

    def union(self):
        name, part = self.fresh("u"), self.rng.choice(INTEGERS)
        count = 8 // part.size
        line = f"union {{ ulong whole; {part} part[{count}]; }} {name} = {{{self.of_type(ULONG)}}};"
        self.variable(f"{name}.whole", ULONG, addressable=False)
        self.names.append(Name(lambda s: f"{name}.part[{s.index(count)}]", part, writable=True))
        return [line]

    def address(self, type):
        """Return the address of a private `type`, which may differ from lane to lane."""
        targets = [name for name in self.names if name.addressable and name.type == type]
        first, second = (self.rng.choice(targets).spell(self) for _ in range(2))
        return f"({self.test()} ? &{first} : &{second})"

    def pointer(self):
        type, name = self.any_type(), self.fresh("p")
        lines = self.declare(type)
        if not isinstance(type, Vector) and self.rng.random() < 0.3:
            lines.append(f"uchar *{name} = (uchar *){self.address(type)};")
            self.names.append(Name(lambda s: f"{name}[{s.index(type.size)}]", UNSIGNED[1], True))
        else:
            lines.append(f"{type} *{name} = {self.address(type)};")
            self.names += 2 * [Name(f"(*{name})", type, writable=True, addressable=True)]
        return lines

    def call(self):
        if not self.procedures:
            return self.observe()
        name, type = self.rng.choice(self.procedures)
        return [*self.declare(type), f"hash += {name}({self.address(type)}, {self.scalar()[0]});"]

    def target(self):
        name = self.rng.choice([name for name in self.names if name.writable])
        text, type = name.spell(self), name.type
        if isinstance(type, Vector) and self.rng.random() < 0.5:
            width = self.rng.choice([w for w in (1, *VECTOR_WIDTHS) if w <= type.width])
            return text + self.swizzle(type.width, width, True), shaped(type.element, width)
        return text, type

    def assign(self):
        text, type = self.target()
        return [f"{text} = {self.converting_to(type)};"]

    def update(self):
        (text, type), rng = self.target(), self.rng
        element = type.element if isinstance(type, Vector) else type
        ops = ["^=", "^=", "|=", "<<=", ">>=", "/=", "%="]
        if element.kind == "u" or (type.size < 4 and type is element):
            ops += ["+=", "+=", "-=", "++", "--"] + ["*="] * (element.size != 2)
        op = rng.choice(ops)
        if op in ("++", "--"):
            return [rng.choice([f"{text}{op};", f"{op}{text};"])]
        return [f"{text} {op} {self.divisor(type) if op in ('/=', '%=') else self.of_type(type)};"]

    def side_effect(self):
        """Side effects inside an expression, with a sequence point between any two."""
        name, test, value = self.fresh("v"), self.test(), self.of_type(UINT)
        effect = self.rng.choice(
            [
                f"{test} && {name}++ & 1",
                f"{test} || ({name} ^= 5) > 99",
                f"{test} ? {name}-- : ({name} *= 3, {name} + 1)",
            ]
        )
        self.variable(name, UINT)
        return [f"uint {name} = {value};", fold(effect, UINT)]

    def observe(self):
        return [fold(*self.scalar())]

    def jump(self):
        if not self.jumps:
            return self.observe()
        return [f"if {self.test()} {self.rng.choice(self.jumps)}"]

    def branch(self):
        lines = [f"if {self.test()} {{", *self.block()]
        if self.rng.random() < 0.5:
            lines += ["} else {", *self.block()]
        return [*lines, "}"]

    def loop(self):
        counter, rng = self.fresh("i"), self.rng
        turns = rng.choice([str(rng.randint(1, MAX_TURNS)), self.steering().index(MAX_TURNS + 1)])
        names = [*self.names, Name(counter, INT), Name(counter, INT)]
        body = self.block(names=names, jumps=(*self.jumps, "break;", "continue;"))
        match rng.randrange(4):
            case 0:
                return [f"int {counter} = {turns};", f"while ({counter}-- > 0) {{", *body, "}"]
            case 1:
                return [f"int {counter} = 0;", "do {", *body, f"}} while (++{counter} < {turns});"]
        return [f"for (int {counter} = 0; {counter} < {turns}; {counter}++) {{", *body, "}"]

    def switch(self):
        labels = [f"case {value}:" for value in range(5)] + ["default:"]
        lines = [f"switch ({self.steering().of_type(UINT)} % 5) {{"]
        for label in self.rng.sample(labels, self.rng.randint(1, 3)):
            lines += [f"{label} {{", *self.block(jumps=(*self.jumps, "break;")), "}"]
            lines += ["break;"] * (self.rng.random() < 0.6)
        return [*lines, "}"]

    def goto(self):
        label = self.fresh("skip")
        jumps = (*self.jumps, f"goto {label};", f"goto {label};")
        return ["{", *self.block(jumps=jumps), "}", f"{label}: ;"]
