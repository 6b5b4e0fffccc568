"""One module for each lesson, which `simgpu explain` prints and runs.

Its docstring has a title, then paragraphs on why the program is wrong, and last one on the fix.
`wrong(ctx)` and `fixed(ctx)` return what is worth showing. `PROFILES`, `BACKEND` and `CHECKS` are
optional.
"""
