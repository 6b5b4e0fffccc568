"""The rules of the language: each function checks one construct and builds its IR."""
