import codecs

import pytest

from simgpu.clc import clean_source, compile_source, decode_source

TEXT = "// 5 µm, Ångström\nkernel void k(global int *p) {\n  p[0] = \\\n 1;\n}\n"
FILES = {
    "utf-8": TEXT.encode(),
    "utf-8 with a mark": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "latin-1": TEXT.encode("latin-1"),
    "utf-16 with crlf": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "utf-16 with no mark": TEXT.encode("utf-16-le"),
    "utf-16 big-endian with no mark": TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
}


@pytest.mark.parametrize("kind", FILES)
def test_every_encoding_decodes_to_the_same_text(kind):
    assert decode_source(FILES[kind]) == TEXT


@pytest.mark.parametrize("kind", FILES)
def test_an_included_file_is_decoded_too(kind, tmp_path):
    (tmp_path / "k.h").write_bytes(FILES[kind])
    program = compile_source('#include "k.h"', options=["-I", str(tmp_path)])
    assert program.kernels["k"].body[0].pos.line == 3


def test_text_that_was_read_carelessly_is_cleaned():
    assert clean_source("\ufeff" + TEXT.replace("\n", "\r\n")) == TEXT
