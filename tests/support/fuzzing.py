"""Seeded damage to JSON values and to bytes."""

import copy

ODD = [None, True, -1, 0, 1, 3, 2**31, 2**63, -(2**63), 10**400, 0.5, 1e300, float("inf"), float("nan")]
ODD += ["", "x", "\0\ud800", [], [[]], [0], {}, {"x": 1}]


def mutated(value, chance):
    """A copy with one part replaced, dropped, doubled or nudged. Each level is as likely as any other."""
    value = place = copy.deepcopy(value)
    while True:
        key = chance.choice(list(place) if isinstance(place, dict) else range(len(place)))
        if not (isinstance(place[key], dict | list) and place[key] and chance.random() < 0.75):
            break
        place = place[key]
    way = chance.randrange(6)
    if way == 0:
        del place[key]
    elif way == 1 and isinstance(place, list):
        place.append(place[key])
    elif way == 2 and isinstance(place[key], int | float):
        place[key] += chance.choice([-1, 1, 7, 1000])
    else:
        place[key] = copy.deepcopy(chance.choice(ODD))
    return value


def scrambled(data, chance):
    damaged = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 8])):
        at = chance.randrange(len(data))
        flipped = bytes([damaged[at] ^ 1 << chance.randrange(8)])
        patch = chance.choice([flipped, flipped, b"\0\0\0\0", b"\xff\xff\xff\xff", chance.randbytes(2)])
        damaged[at : at + len(patch)] = patch
    return bytes(damaged[: len(data)])
