"""No source hangs a build or ends it with anything but our own errors."""

import random
import re
import sys

import pytest

from simgpu.clc import compile_source, limits
from simgpu.errors import BuildError, UnsupportedError
from tests.clc.verdicts import ACCEPTED, REJECTED, source_of

NESTED = {
    "parentheses": lambda n: "i = " + "(" * n + "i" + ")" * n + ";",
    "every precedence": lambda n: "i = " + "i||i&&i|i^i&i==i<i<<i+i*(" * n + "i" + ")" * n + ";",
    "prefixes": lambda n: "i = " + "-~" * (n // 2) + "i;",
    "casts": lambda n: "i = " + "(int)" * n + "i;",
    "calls": lambda n: "x = " + "sin(" * n + "x" + ")" * n + ";",
    "indices": lambda n: "i = " + "g[" * n + "i" + "]" * n + ";",
    "swizzles": lambda n: "v = v" + ".wzyx" * n + ";",
    "assignments": lambda n: "i = " * n + "1;",
    "conditionals": lambda n: "i = " + "i ? 1 : " * n + "i;",
    "blocks": lambda n: "{" * n + "}" * n,
    "ifs": lambda n: "if (i) " * n + ";",
    "loops around a goto": lambda n: "while (i) " * n + "goto end; end:;",
    "declarators": lambda n: "int " + "(" * n + "a" + ")" * n + ";",
    "initialisers": lambda n: "int a = " + "{" * n + "1" + "}" * n + ";",
    "macro calls": lambda n: "#define F(a) a @ i = " + "F(" * n + "i" + ")" * n + ";",
    "conditions": lambda n: "\n#if " + "(" * n + "1" + ")" * n + "\n#endif\n;",
    "functions": lambda n: (
        "void f0() {}" + "".join(f"void f{j + 1}() {{ f{j}(); }}" for j in range(n)) + f"@ f{n}();"
    ),
}


@pytest.mark.parametrize("kind", NESTED)
def test_nesting_builds_up_to_the_limit_and_is_refused_past_it(kind):
    recursion_limit = sys.getrecursionlimit()
    assert compile_source(source_of(NESTED[kind](limits.NESTING - 6))).kernels
    with pytest.raises(UnsupportedError, match=f"limit of {limits.NESTING}"):
        compile_source(source_of(NESTED[kind](limits.NESTING + 6)))
    assert sys.getrecursionlimit() == recursion_limit


def doubling(first, step):
    return first + "".join(step.format(j=j + 1, i=j) for j in range(60))


GROWING = {
    "macros": doubling("#define A0 x\n", "#define A{j} A{i} A{i}\n") + "A60",
    "empty macros": doubling("#define A0\n", "#define A{j} A{i} A{i}\n") + "A60",
    "arguments": "#define D(x) x x\n" + "D(" * 60 + "x" + ")" * 60,
    "pasting": "#define P(x) x ## x\n#define D(x) P(x)\n" + "D(" * 60 + "x" + ")" * 60,
    "strings": "#define S(x) #x\n#define D(x) S(x)\n" + "D(" * 60 + "x" + ")" * 60,
    "tokens": ";" * 60_000,
    "characters": " " * 100_001,
    "structs": doubling("typedef int T0;", "typedef struct {{ T{i} a, b; }} T{j};"),
    "a type": "typedef int T[1 << 20][1 << 20];",
    "pointers": doubling("typedef int T0;", "typedef T{i} *T{j};"),
    "a variable": "kernel void k() { char a[1 << 30]; }",
    "a designator": "__constant long16 a[] = {[1 << 25] = 1};",
    "labels": "kernel void k() {" + "".join(f"a{j}:;" for j in range(999)) + "}",
}


@pytest.mark.parametrize("kind", GROWING)
def test_growth_is_refused_by_its_limit(kind, monkeypatch):
    monkeypatch.setattr(limits, "MACRO_TOKENS", 50_000)
    monkeypatch.setattr(limits, "SOURCE_TOKENS", 50_000)
    monkeypatch.setattr(limits, "SOURCE_CHARACTERS", 100_000)
    with pytest.raises(UnsupportedError, match="limit of"):
        compile_source(GROWING[kind])


def test_a_file_that_includes_itself_is_refused(tmp_path):
    path = tmp_path / "k.cl"
    path.write_text('#include "k.cl"\n#include "k.cl"')
    with pytest.raises(BuildError, match="does a file include itself"):
        compile_source(path.read_text(), name=str(path))


def declared_by(header, uses, folder):
    """Return the types that a source declares, which has `uses` with `@` for the header."""
    (folder / "h.h").write_text(header)
    source = uses.replace("@", '\n#include "h.h"\n')
    names = compile_source(source, options=[f"-I{folder}"]).named_types
    return sorted(name for name in names if name.startswith("t_"))


@pytest.mark.parametrize("test", ["#ifndef H", "#if !defined(H)", "/* why */\n# if ! defined H"])
def test_a_guarded_header_counts_once(test, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SOURCE_TOKENS", 2000)
    header = f"{test}\n#define H\n#if 1\ntypedef int t_a;\n#else\n{';' * 1000}\n#endif\n#endif\n"
    assert declared_by(header, "@" * 50, tmp_path) == ["t_a"]


@pytest.mark.parametrize(
    ("header", "between"),
    [
        ("#ifndef H\n#define H\ntypedef int T;\n#endif", "#undef H"),
        ("#ifndef H\n#define H\ntypedef int T;\n#else\ntypedef int T;\n#endif", ""),
        ("#ifndef H\n#define H\n#endif\ntypedef int T;", ""),
        ("typedef int T;\n#ifndef H\n#define H\n#endif", ""),
        ("#if !defined(H) || 1\n#define H\ntypedef int T;\n#endif", ""),
        ("#ifndef H\ntypedef int T;\n#endif", ""),
    ],
)
def test_a_header_that_only_looks_guarded_is_read_again(header, between, tmp_path):
    uses = f"#define T t_a@#undef T\n#define T t_b\n{between}@"
    assert declared_by(header, uses, tmp_path) == ["t_a", "t_b"]


def test_a_long_sum_is_no_nesting():
    assert compile_source(source_of("x = x" + " + x" * 5000 + ";")).kernels


_PIECES = re.compile(r"\w+|\s+|.", re.DOTALL)
_ODD = ["\n#", "\\\n", "\0", "\ud800", "é", "٣", "/*", '"', "'", "##", "1e", "9" * 5000, "\n#if "]


def mutated(generator, sources):
    """Delete, repeat, replace or splice a few pieces of one of `sources`."""
    pieces, others = (_PIECES.findall(generator.choice(sources)) for _ in range(2))
    for _ in range(generator.choice([1, 1, 2, 4])):
        at, start = generator.randrange(len(pieces) + 1), generator.randrange(len(others))
        pieces[at : at + generator.choice([0, 1, 1, 3])] = generator.choice(
            [[], others[start : start + 1], others[start : start + 6], [generator.choice(_ODD)]]
        )
    return "".join(pieces)


def test_mutated_source_builds_or_gets_a_located_error():
    generator = random.Random(0)
    cases = ACCEPTED * 4 + REJECTED
    outcomes = set()
    for _ in range(3000):
        source = source_of(mutated(generator, cases))
        try:
            outcomes.add(type(compile_source(source)))
        except (BuildError, UnsupportedError) as error:
            assert re.match(r".*:\d+:\d+: ", str(error)), source
            outcomes.add(type(error))
    assert len(outcomes) > 1
