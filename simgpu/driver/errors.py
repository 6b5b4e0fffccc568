"""How the driver says that a call breaks a rule of OpenCL."""

from __future__ import annotations

from typing import Any

from simgpu.driver.constants import status_code


class Refusal(Exception):
    """A broken rule, on its way to a face, which makes an exception or a return value of it."""

    def __init__(self, name: str, why: str) -> None:
        super().__init__(why)
        self.name = name
        self.code: int = getattr(status_code, name)
        self.why = why
        self.result: Any = None
        """An object that the call gives all the same."""


class Unsupported(Refusal):
    """The call is valid on some driver, but needs what the simulator lacks."""

    def __init__(self, what: str, instead: str) -> None:
        super().__init__("INVALID_OPERATION", f"the simulator does not have {what}; {instead}")
