"""Exercises that grade themselves.

A lab is a script with gaps for the student, a `check` function, and a call of `grade`. `grading`
runs the check and words the verdict. `handout` turns the teacher's script into the student's.
"""

from simgpu.lab.grading import Expect, Hint, grade

__all__ = ["Expect", "Hint", "grade"]
