"""Random expressions that have no side effects and, unless they take a risk, one meaning."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from random import Random

from simgpu.clc.types import (
    INT,
    INTEGERS,
    SIGNED,
    UINT,
    UNSIGNED,
    VECTOR_WIDTHS,
    Scalar,
    Vector,
    element_of,
    shaped,
    width_of,
)
from tests.lanes.random_programs.risks import risky_scalar

COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
BUILT_INS = {
    1: ["clz", "popcount"],
    2: ["add_sat", "sub_sat", "hadd", "rhadd", "min", "max", "mul_hi", "rotate"],
    3: ["bitselect", "mad_sat"],
}


@dataclass(frozen=True)
class Name:
    """Something that an expression may read: a variable, a member or an element."""

    spelling: str | Callable[["Scope"], str]
    type: Scalar | Vector
    writable: bool = False
    uniform: bool = False
    """Equal in all the work-items of a group."""
    addressable: bool = False

    def spell(self, scope):
        return self.spelling if isinstance(self.spelling, str) else self.spelling(scope)


def promoted(*types):
    """Return the type of C's usual arithmetic conversions."""
    return max((INT, *(t for t in types if t.size >= 4)), key=lambda t: (t.size, t.kind == "u"))


def with_sign(type, table):
    return shaped(table[element_of(type).size], width_of(type))


@dataclass
class Scope:
    """What may be named at one point of a function."""

    rng: Random
    names: list[Name] = field(default_factory=list)
    functions: list[tuple] = field(default_factory=list)
    """The name, result type and parameter types of each helper with no side effects."""
    depth: int = 3
    risk: float = 0
    """The share of operations that may be undefined."""

    def takes_a_risk(self):
        return self.risk and self.rng.random() < self.risk

    def nested(self, **changes):
        return replace(self, **{"names": list(self.names), **changes})

    @property
    def shallower(self):
        return replace(self, depth=self.depth - 1)

    @property
    def uniform(self):
        return replace(self, names=[name for name in self.names if name.uniform])

    def any_type(self):
        element = self.rng.choice([*INTEGERS, INT, UINT])
        return shaped(element, self.rng.choice([1] * 12 + [2, 4, *VECTOR_WIDTHS]))

    def of_type(self, type):
        if isinstance(type, Vector):
            return self.vector(type)
        text, natural = self.scalar()
        return text if natural is type else f"(({type}){text})"

    def converting_to(self, type):
        """Return a value that assignment converts to `type`."""
        return self.vector(type) if isinstance(type, Vector) else self.scalar()[0]

    def index(self, length):
        if self.depth < 0 or self.rng.random() < 0.3:
            return str(self.rng.randrange(length))
        return f"{replace(self, depth=min(self.depth - 1, 1)).of_type(UINT)} % {length}"

    def condition(self):
        inner, rng = self.shallower, self.rng
        match rng.randrange(6 if self.depth > 0 else 3):
            case 0:
                return f"({inner.scalar()[0]} & {rng.choice([1, 2, 3, 6, 7, 31])})"
            case 1:
                return f"({inner.scalar()[0]} {rng.choice(COMPARISONS)} {inner.scalar()[0]})"
            case 2:
                return f"({inner.leaf()[0]} {rng.choice(COMPARISONS)} {rng.choice([0, 1, 3, 40])})"
            case 3:
                return f"(!{inner.condition()})"
            case 4:
                signed = with_sign(self._any_vector(), SIGNED)
                return f"{rng.choice(['any', 'all'])}({inner.vector(signed)})"
        return f"({inner.condition()} {rng.choice(['&&', '||'])} {inner.condition()})"

    def literal(self, type):
        bits, rng = type.size * 8, self.rng
        value = rng.choice([rng.randrange(9), rng.getrandbits(bits), 2**bits - 1, 2 ** (bits - 1)])
        if value < 9 and type is INT:
            return str(value)
        return f"(({type}){value:#x}{'UL' if bits == 64 else 'u'})"

    def divisor(self, type):
        """Return a value that is neither 0 nor -1."""
        element, value = element_of(type), self.of_type(type)
        if self.rng.random() < 0.4:
            return f"(({type})({self.rng.choice([2, 3, 7, 8, 100])}))"
        if element.kind == "i" and self.rng.random() < 0.5:
            return f"(({type})(({value} | ({element})-64) & ({element})-2))"
        return f"(({type})(({value} & ({element})127) | ({element})1))"

    def leaf(self):
        if not self.names or self.rng.random() < 0.12:
            type = self.rng.choice([*INTEGERS, INT, INT])
            return self.literal(type), type
        name = self.rng.choice(self.names)
        text = name.spell(self)
        if isinstance(name.type, Vector):
            text += self.swizzle(name.type.width, 1)
        return text, element_of(name.type)

    def scalar(self):
        """Return an expression and the type that C gives it."""
        if self.depth <= 0 or self.rng.random() < 0.2:
            return self.leaf()
        if self.takes_a_risk():
            return risky_scalar(replace(self, depth=0))
        inner, rng = self.shallower, self.rng
        (a, a_type), (b, b_type) = inner.scalar(), inner.scalar()
        common, type = promoted(a_type, b_type), rng.choice(INTEGERS)
        match rng.randrange(15):
            case 0 | 1 | 2:
                return self._arithmetic(a, b, a_type, b_type), common
            case 3 | 4:
                return f"({a} {rng.choice('^^|&')} {b})", common
            case 5:
                count = rng.choice([b, str(rng.randrange(70))])
                return f"({a} {rng.choice(['<<', '>>'])} {count})", promoted(a_type)
            case 6:
                return f"({a} {rng.choice('/%')} {inner.divisor(type)})", promoted(a_type, type)
            case 7:
                return f"({b} > 0 ? {a} {rng.choice('/%')} {b} : {a})", common
            case 8:
                return f"({self.condition()} ? {a} : {b})", common
            case 9:
                return f"(!!{self.condition()})", INT
            case 10:
                return f"({rng.choice('~-' if a_type.size < 4 else '~')}{a})", promoted(a_type)
            case 11:
                return self._built_in(type), type
            case 12:
                vector = self._any_vector()
                return f"({inner.vector(vector)}){self.swizzle(vector.width, 1)}", vector.element
            case 13 if self.functions:
                name, result, params = rng.choice(self.functions)
                return f"{name}({', '.join(map(inner.converting_to, params))})", result
        real, rounding = rng.choice(["float", "double"]), rng.choice(["", "_rte", "_rtp", "_rtn"])
        sum = f"({real}){a} * 0.37f {rng.choice('+-')} {b}"
        return f"convert_{type}_sat{rounding}({sum})", type

    def _arithmetic(self, a, b, a_type, b_type):
        """Add, subtract or multiply with no signed overflow."""
        common, op = promoted(a_type, b_type), self.rng.choice("++-*")
        if common.kind == "u" or (op != "*" and max(a_type.size, b_type.size) < 4):
            return f"({a} {op} {b})"
        if self.rng.random() < 0.5:
            return f"({a} % 30011 {op} {b} % 29989)"
        return f"(({common})(({UNSIGNED[common.size]}){a} {op} {b}))"

    def _built_in(self, type):
        count = self.rng.choice([1, 2, 2, 2, 3])
        args = ", ".join(self.shallower.of_type(type) for _ in range(count))
        return f"{self.rng.choice(BUILT_INS[count])}({args})"

    def _any_vector(self, width=None):
        widths = [width] if width else [2, 4, *VECTOR_WIDTHS]
        return Vector(self.rng.choice(INTEGERS), self.rng.choice(widths))

    def swizzle(self, width, count, distinct=False):
        rng = self.rng
        if width == 2 * count and rng.random() < 0.5:
            return rng.choice([".lo", ".hi", ".even", ".odd"])
        picks = rng.sample(range(width), count) if distinct else rng.choices(range(width), k=count)
        if width <= 4 and count <= 4 and rng.random() < 0.7:
            return "." + "".join("xyzw"[pick] for pick in picks)
        return ".s" + "".join(f"{pick:x}" for pick in picks)

    def _vector_leaf(self, type):
        vectors = [name for name in self.names if isinstance(name.type, Vector)]
        if not vectors or self.rng.random() < 0.2:
            return f"(({type})({self.of_type(type.element)}))"
        name = self.rng.choice(vectors)
        text = name.spell(self)
        if name.type.width != type.width or self.rng.random() < 0.3:
            text += self.swizzle(name.type.width, type.width)
        return text if name.type.element is type.element else f"convert_{type}({text})"

    def composed(self, type):
        parts, left = [], type.width
        while left:
            width = self.rng.choice([w for w in (1, 1, 2, 3, 4, 8) if w <= left and w < type.width])
            parts.append(replace(self, depth=0).of_type(shaped(type.element, width)))
            left -= width
        return f"(({type})({', '.join(parts)}))"

    def vector(self, type):
        if self.depth <= 0 or self.rng.random() < 0.2:
            return self._vector_leaf(type)
        inner, rng = self.shallower, self.rng
        a, b = inner.vector(type), inner.of_type(rng.choice([type, type, type.element]))
        signed, unsigned = with_sign(type, SIGNED), with_sign(type, UNSIGNED)
        match rng.randrange(12):
            case 0 | 1:
                other = inner.of_type(rng.choice([unsigned, unsigned.element]))
                return f"as_{type}(as_{unsigned}({a}) {rng.choice('+-*')} {other})"
            case 2:
                return f"({a} {rng.choice(['^', '|', '&', '<<', '>>'])} {b})"
            case 3:
                return f"({a} {rng.choice('/%')} {inner.divisor(type)})"
            case 4:
                return f"convert_{type}({a} {rng.choice([*COMPARISONS, '&&', '||'])} {b})"
            case 5:
                return f"({inner.vector(signed)} ? {a} : {inner.vector(type)})"
            case 6:
                return f"({self.condition()} ? {a} : ~{inner.vector(type)})"
            case 7:
                source = inner.vector(self._any_vector(type.width))
                return f"convert_{type}{rng.choice(['', '_sat'])}({source})"
            case 8:
                return self._built_in(type)
            case 9:
                source = Vector(type.element, rng.choice(VECTOR_WIDTHS))
                return f"({inner.vector(source)}){self.swizzle(source.width, type.width)}"
        return self.composed(type)
