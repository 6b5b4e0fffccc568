"""A finding names lines that a user can open. Each line at fault is marked `HERE` in its file."""

import linecache
import re
import runpy
import sys
import textwrap
from pathlib import Path

import pytest

import simgpu

HEAD = """
import numpy as np, simgpu
def run(ctx, source, *options):
    ctx.program(source, options=options).k(ctx.zeros(4, np.int32), global_size=5)
"""
BODY = "__kernel void k(__global int *a) {\n  const int i = get_global_id(0);\n"


@pytest.fixture
def finding_of(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    before = set(sys.modules)

    def finding_of(code, **files):
        for name, text in (files | {"main_py": HEAD + textwrap.dedent(code)}).items():
            (tmp_path / ".".join(name.rsplit("_", 1))).write_text(text)
        linecache.clearcache()
        with simgpu.Context("sim", on_finding="collect") as ctx:
            runpy.run_path(str(tmp_path / "main.py"), {"ctx": ctx}, "__main__")
        (finding,) = ctx.findings
        return finding

    yield finding_of
    for name in {"kernels", "library"} & (set(sys.modules) - before):
        del sys.modules[name]


def marked(folder):
    (place,) = (
        f"{path.name}:{number}"
        for path in folder.glob("*.*")
        for number, line in enumerate(path.read_text().split("\n"), 1)
        if "HERE" in line
    )
    return place


def shown(finding):
    return finding.details[0].split()[1]


WRITTEN = {
    "triple quotes": '''
        run(ctx, """
        __kernel void k(__global int *a) {
            const int i = get_global_id(0);

            a[i] = 1;  // HERE
        }""")
    ''',
    "pieces": r"""
        run(ctx, "__kernel void k(__global int *a) {\n  const int i = get_global_id(0);\n"
                 # a comment
                 "  a[i] = 1;\n"  # HERE
                 "}")
    """,
    "continued lines": r'''
        import textwrap
        run(ctx, textwrap.dedent("""\
            #define ONE \
                1
            __kernel void k(__global int *a) {
                a[get_global_id(0)] = ONE;  // HERE
            }"""))
    ''',
    "after a preamble": r'''
        KERNEL = """__kernel void k(__global int *a) {
            a[get_global_id(0)] = 1;  // HERE
        }"""
        run(ctx, "#define UNUSED 1\n" * 50 + KERNEL)
    ''',
    "beside its near twin": '''
        GOOD = """__kernel void k(__global int *a) {
            const int i = get_global_id(0) % 4;
            a[i] = 1;
        }"""
        BAD = """__kernel void k(__global int *a) {
            const int i = get_global_id(0);
            a[i] = 1;""" """
        }"""
        OTHER = GOOD
        run(ctx, BAD)
    '''.replace('1;""" """', '1;""" # HERE\n        BAD += """'),
    "the nearer of equal strings": """
        def unused():
            run(ctx, "__kernel void k(__global int *a) { a[get_global_id(0)] = 1; }")
        def used():
            source = "__kernel void k(__global int *a) { a[get_global_id(0)] = 1; }"  # HERE
            run(ctx, source)
        used()
    """,
    "elementwise": """
        ctx.elementwise(
            "int *a",
            "a[i] = a[i + 100]",  # HERE
        )(ctx.zeros(4, np.int32))
    """,
}
FILLED_IN = {
    "f-string": ('f"""', "{VALUE}", '"""', "{{", "}}"),
    "format": ('"""', "{value}", '""".format(value=VALUE)', "{{", "}}"),
    "percent": ('"""', "%(value)d", '""" % {"value": VALUE}', "{", "}"),
    "replace": ('"""', "VALUE", '""".replace("VALUE", "12345")', "{", "}"),
}


@pytest.mark.parametrize("code", WRITTEN.values(), ids=WRITTEN)
def test_a_kernel_in_a_string_is_shown_at_its_line_of_the_file(finding_of, tmp_path, code):
    finding = finding_of(code)
    assert shown(finding) == str(finding.place) == marked(tmp_path)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("form", FILLED_IN.values(), ids=FILLED_IN)
def test_a_template_is_shown_with_what_it_became(finding_of, tmp_path, form):
    start, hole, end, left, right = form
    finding = finding_of(f"""
        VALUE = 12345
        run(ctx, {start}
        __kernel void k(__global int *a) {left}
            const int i = get_global_id(0);
            a[i] = {hole};  // HERE
        {right}{end})
    """)
    assert (shown(finding), finding.line) == (marked(tmp_path), 4)
    assert re.search(r"> +4 +a\[i] = 12345;", str(finding))


@pytest.mark.parametrize(
    ("code", "files"),
    [
        ("import kernels; run(ctx, kernels.K)", {"kernels_py": "K = '''\n{}'''"}),
        ("import kernels; run(ctx, kernels.A.K)", {"kernels_py": "class A:\n K = '''{}'''"}),
        ("import kernels; run(ctx, kernels.f())", {"kernels_py": "def f():\n return '''{}'''"}),
        ("run(ctx, open(__file__[:-7] + 'k.cl').read())", {"k_cl": "\n{}"}),
    ],
)
def test_a_kernel_from_another_file_is_shown_there(finding_of, tmp_path, code, files):
    text = BODY + "  a[i] = 1; // HERE\n}"
    finding = finding_of(code, **{name: form.format(text) for name, form in files.items()})
    assert shown(finding) == marked(tmp_path)


def test_generated_source_is_shown_around_the_line_and_saved(finding_of):
    finding = finding_of("""
        words = "__kernel void k ( __global int * a ) {|int i = N * get_global_id ( 0 ) ;"
        words += "|a [ i ] = 1 ;|}"
        UNRELATED = "a[i] = 1;\\nb[i] = 2;"
        run(ctx, "\\n" * 1500 + words.replace("|", "\\n"), "-DN=1")
    """)
    assert (shown(finding), finding.line, finding.place) == ("<source>:1503", 1503, None)
    assert re.search(r" 1502  int i = .*\n +> +1503  a \[ i.*\n +1504  }", str(finding))
    saved = Path(re.search(r"saved .* as (.*):", str(finding))[1]).read_text()
    assert saved.split("\n")[1502].startswith("a [ i ]")
    assert "build options: -DN=1" in saved


def test_a_cache_that_cannot_be_written_loses_only_the_copy(finding_of, tmp_path):
    (tmp_path / "cache").write_text("a file")
    finding = finding_of("run(ctx, '};1=])0(di_labolg_teg[a{)a*tni labolg(k diov lenrek'[::-1])")
    assert "the source as it was built:" in finding.details


def test_a_name_that_the_user_gave_stays(finding_of):
    source = '#line 70 "blur.cl"\n' + BODY + "a[i] = 1; }"
    assert shown(finding_of(f"run(ctx, {source!r})")) == "blur.cl:72"


def test_a_launch_by_a_library_names_the_users_line_and_which_launch_it_was(finding_of, tmp_path):
    library = "def apply(kernel, *args, size):\n    kernel(*args, global_size=size)"
    code = f"""
        import library
        kernel = ctx.program({BODY + "a[i] = 1; }"!r}).k
        for size in (3, 4, 5, 4):
            library.apply(kernel, ctx.zeros(4, np.int32), size=size)  # HERE
    """
    finding = finding_of(code, library_py=library)
    assert str(finding.site) == "library.py:2"
    assert re.search(f"launched at library.py:2.*\n +from {marked(tmp_path)} ", str(finding))
    assert "launch 3 of `k`" in str(finding)


def test_a_build_error_says_where_its_line_was_written(sim):
    source = """__kernel void k(__global int *a) {
        a[get_global_id(0)] = undeclared;
    }"""
    line = sys._getframe().f_lineno - 2
    with pytest.raises(simgpu.BuildError, match=f"written at test_places.py:{line}$"):
        sim.program(source)
