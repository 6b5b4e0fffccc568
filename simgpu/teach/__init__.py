"""The demo and the lessons. They are users of the library, so findings point at their lines."""
