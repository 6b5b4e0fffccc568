"""Random chains of views, which apply alike to a Buffer and to a NumPy array."""

import math


def _key(random, shape):
    key = []
    for extent in shape:
        roll = random.random()
        if roll < 0.15 and extent:
            key.append(random.randrange(-extent, extent))
        elif roll < 0.65 and extent:
            start = random.randrange(extent)
            key.append(slice(start, random.randint(start + 1, extent)))
        elif roll < 0.85:
            start = random.choice([None, random.randint(-extent - 1, extent)])
            key.append(slice(start, None, random.choice([-2, -1, 2, 3])))
        else:
            key.append(slice(None))
    if random.random() < 0.1:
        key.insert(random.randint(0, len(key)), None)
    return (*key, ...)


def _factors(random, size):
    divisors = [n for n in range(1, size + 1) if size % n == 0] or [1]
    first = random.choice(divisors)
    return random.choice([(size,), (first, size // first)])


def random_view(random, buffer, array):
    """Return the same random view of both."""
    for _ in range(random.randrange(4)):
        roll = random.random()
        if roll < 0.6:
            key = _key(random, array.shape)
            buffer, array = buffer[key], array[key]
        elif roll < 0.8:
            axes = random.sample(range(array.ndim), array.ndim)
            buffer, array = buffer.transpose(axes), array.transpose(axes)
        elif array.size:
            shape = _factors(random, math.prod(array.shape))
            reshaped = array.reshape(shape)
            if reshaped.__array_interface__["data"] == array.__array_interface__["data"]:
                buffer, array = buffer.reshape(shape), reshaped
    return buffer, array
