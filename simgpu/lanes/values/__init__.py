"""What a C value is when many work-items hold it at once.

A *lane* is one work-item's element in an array of values. A value is a NumPy scalar if it is
uniform, an `Affine` if it is a linear function of the ids, and an array otherwise. Any of those
may be wrapped in a `Tainted`, which follows suspect lanes as Memcheck's validity bits do.

Values are never changed in place, and nothing here holds state of a launch or needs a lock.
"""
