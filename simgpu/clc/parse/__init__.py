"""A recursive-descent parser that checks and lowers each construct as it reads it."""
