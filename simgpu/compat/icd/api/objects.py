"""The three functions that every kind of object has."""

from typing import Any

from simgpu.compat.icd import data, handles
from simgpu.compat.icd.abi import Pointer, Size, UInt, routine
from simgpu.driver.errors import Refusal
from simgpu.driver.objects import Counted, Object
from simgpu.errors import NOWHERE


def define_query(name: str, kind: type[Object], ask: Any = None) -> None:
    """`ask` takes an object and a query, and is by default the object's `info`."""

    def query(object: Any, query: UInt, room: Size, out: Pointer, size_out: Pointer) -> None:
        data.reply((ask or kind.info)(object, query), query, room, out, size_out)

    query.__annotations__["object"] = kind
    routine(query, name)


def define_counting(noun: str, kind: type[Object]) -> None:
    def retain(object: Any) -> None:
        object.retain()

    def release(object: Any) -> None:
        if not object.release():
            assert isinstance(object, Counted)
            released = object.released_at or NOWHERE
            why = handles.report_released(object.noun, object.site, released, releasing=True)
            raise Refusal(object.invalid, why)

    for function, verb in ((retain, "Retain"), (release, "Release")):
        function.__annotations__["object"] = kind
        routine(function, f"cl{verb}{noun}")


def define(noun: str, kind: type[Object]) -> None:
    define_counting(noun, kind)
    define_query(f"clGet{noun}Info", kind)
