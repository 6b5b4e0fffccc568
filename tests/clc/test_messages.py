import pytest

from simgpu.clc import compile_source
from simgpu.errors import BuildError, UnsupportedError


def error_of(source, **settings):
    with pytest.raises(BuildError) as caught:
        compile_source(source, **settings)
    return caught.value


def test_an_error_has_file_line_column_source_and_caret():
    error = error_of("kernel void k(global int *p) {\n\tp[0] = missing + 1;\n}", name="a.cl")
    assert error.line == 2
    assert str(error).splitlines() == [
        "a.cl:2:9: error: unknown name 'missing'",
        "   p[0] = missing + 1;",
        "          ^",
    ]


@pytest.mark.parametrize(
    ("source", "place"),
    [
        ("void f() {\n  int a = 1\n\n  int b;\n}", "2:12"),
        ("void f() {\n  int a = ;\n}", "2:11"),
        ("void f() {\n  if (1) {\n  }\n", "3:4"),
        ("void f() {\n  f(\n  ;\n}", "3:3"),
        ("void f() {\n  flaot x;\n}", "2:3"),
        ("/* one\ntwo */ void f() { a; }", "2:19"),
        ("void f() { int \\\n a = \\\n  b; }", "3:3"),
        ("#define BAD \\\n missing\nvoid f() {\n  BAD;\n}", "4:3"),
        ("#define F(x) x\nvoid f() { F(1 +\n missing); }", "3:2"),
        ("void f() {}\n/* never\nclosed", "2:1"),
        ("\n#if 1\n#if 0\n#endif\n", "2:2"),
        ("\ufeffvoid f() {\r\n\r\n  a;\r\n}", "3:3"),
    ],
)
def test_an_error_points_at_its_cause(source, place):
    assert str(error_of(source)).startswith(f"<source>:{place}: ")


def test_a_line_directive_renames_the_place_but_the_real_text_is_shown():
    error = error_of('\n#line 40 "model.c"\n\nint broken(;')
    assert error.line == 41
    assert str(error).startswith("model.c:41:12: ")
    assert "int broken(;" in str(error)


def test_a_long_line_is_cut_around_the_caret():
    _, excerpt, caret = str(error_of("void f() {" + " 1;" * 5000 + " @ }")).splitlines()
    assert len(excerpt) < 200
    assert excerpt[caret.index("^")] == "@"


@pytest.mark.parametrize("options", [["-O9"], ["-D"], ["-D", "1=2"], ["-cl-fast"], ["stray"]])
def test_a_bad_option_is_named(options):
    assert "option" in str(error_of("", options=options))


def test_a_later_standard_is_refused_by_name():
    with pytest.raises(UnsupportedError, match=r"-cl-std=CL2\.0"):
        compile_source("", options=["-cl-std=CL2.0"])
