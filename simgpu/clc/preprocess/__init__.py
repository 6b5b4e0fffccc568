"""The C preprocessor, on tokens."""
