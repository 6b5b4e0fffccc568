import pytest

from simgpu.clc import compile_source, ir


def unsequenced(statement):
    source = f"""int f(int x, int y) {{ return x; }}
    kernel void k(global int *a, int i, int j) {{ int m[4][4]; int *p = &j; {statement}; }}"""
    nodes = ir.walk(*compile_source(source).kernels["k"].body)
    return {node.variable.name for node in nodes if isinstance(node, ir.Unsequenced)}


@pytest.mark.parametrize(
    "statement",
    [
        "a[i] = i++",
        "a[i++] = i",
        "a[i++] += a[i]",
        "i = i++",
        "i += --i",
        "i ^= j ^= i ^= j",
        "j = i++ + i++",
        "j = i + 1 + (i = 2)",
        "j = (i++, 1) * i",
        "j = f(i, i++)",
        "j = f(i++, 0) - f(i, 0)",
        "j = m[i][i++]",
        "j = (j ? i++ : 0) < i",
    ],
)
def test_a_change_beside_another_use_is_marked(statement):
    assert unsequenced(statement) == {"i"}


@pytest.mark.parametrize(
    "statement",
    [
        "a[i++] = j++",
        "i = i + 1",
        "i += i * i",
        "i = j = i",
        "a[i] = i",
        "*a++ = i--",
        "i++, a[i] = i",
        "j = i++ && i",
        "j = i++ || i--",
        "j = i++ ? i : i++",
        "j = j ? i++ : i--",
        "i = (i++, i)",
        "i = f(i++, 0)",
        "j = sizeof(a[i]) + i++",
        "j = i + sizeof(i++)",
        "j = (&i == p) + i++",
        "int x = i++, y = i++",
        "for (; i < 4; i++, j += i) a[i] = j",
    ],
)
def test_uses_that_c_puts_in_order_are_not_marked(statement):
    assert not unsequenced(statement)
