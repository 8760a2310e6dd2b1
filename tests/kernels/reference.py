"""The documented layout of `kgs.random`, in plain Python integers."""

FUNCTIONS = {
    "bits4": 0,
    "uniform": 1,
    "normal": 2,
    "uniform4": 3,
    "normal4": 4,
    "rng_state": 5,
    "distributions": 6,
}

# Philox4x32-10 from Random123's tests/kat_vectors, as (counter, key, result).
KNOWN_ANSWERS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


def philox(counter, key):
    a, b, c, d = counter
    for turn in range(10):
        high_a, low_a = divmod(a * 0xD2511F53, 2**32)
        high_c, low_c = divmod(c * 0xCD9E8D57, 2**32)
        first, second = (key[0] + turn * 0x9E3779B9) % 2**32, (key[1] + turn * 0xBB67AE85) % 2**32
        a, b, c, d = high_c ^ b ^ first, low_c, high_a ^ d ^ second, low_a
    return a, b, c, d


def words(function, key, row, draw, lane=0):
    row_high, row_low = divmod(row + int(key.offset), 2**32)
    draw_high, draw_low = divmod(draw, 2**32)
    rest = draw_high + row_high * 2**16 + FUNCTIONS[function] * 2**28
    return philox((draw_low, row_low, lane, rest), divmod(int(key.bits), 2**32)[::-1])
