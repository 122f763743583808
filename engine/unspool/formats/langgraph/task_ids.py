"""The id that LangGraph gives a task, which is all that ties a write to its node in older files.

The id is an XXH3-128 hash. It is worked out here for inputs of 17 to 240 bytes, which spares
every user a compiled dependency.
"""

_MASK = 2**64 - 1
_PRIME_1, _PRIME_2, _PRIME_4 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x85EBCA77C2B2AE63
_KEY = bytes.fromhex(
    "b8fe6c3923a44bbe7c01812cf721ad1cded46de9839097db7240a4a4b7b3671f"
    "cb79e64eccc0e578825ad07dccff7221b8084674f743248ee03590e6813a264c"
    "3c2852bb91c300cb88d0658b1b532ea371644897a20df94e3819ef46a9deacd8"
    "a8fa763fe39c343ff9dcbbc7c70b4f1d8a51e04bcdb45931c89f7ec9d9787364"
    "eac5ac8334d3ebc3"
)


def task_id(checkpoint_id: str, *parts: str) -> str | None:
    """The id without its hyphens; None where it cannot be worked out."""
    try:
        data = bytes.fromhex(checkpoint_id.replace("-", "")) + "".join(parts).encode()
    except ValueError:
        return None
    return f"{_xxh3_128(data):032x}" if 16 < len(data) <= 240 else None


def _xxh3_128(data: bytes) -> int:
    size = len(data)
    sums = (size * _PRIME_1, 0)
    if size <= 128:
        for block in reversed(range((size + 31) // 32)):
            sums = _mixed(sums, data, 16 * block, size - 16 * (block + 1), 32 * block)
    else:
        for block in range(size // 32):
            key = 32 * block if block < 4 else 32 * (block - 4) + 3
            sums = _mixed(sums, data, 32 * block, 32 * block + 16, key)
            if block == 3:
                sums = (_scattered(sums[0]), _scattered(sums[1]))
        sums = _mixed(sums, data, size - 16, size - 32, 103)
    low, high = sums
    upper = -_scattered(low * _PRIME_1 + high * _PRIME_4 + size * _PRIME_2) & _MASK
    return upper << 64 | _scattered(low + high)


def _mixed(sums: tuple[int, int], data: bytes, one: int, other: int, key: int) -> tuple[int, int]:
    def mix(total: int, at: int, opposite: int, key_at: int) -> int:
        (first, second), (first_key, second_key) = _words(data, at), _words(_KEY, key_at)
        product = (first ^ first_key) * (second ^ second_key)
        return (total + (product ^ product >> 64) ^ sum(_words(data, opposite))) & _MASK

    return mix(sums[0], one, other, key), mix(sums[1], other, one, key + 16)


def _words(data: bytes, at: int) -> tuple[int, int]:
    both = int.from_bytes(data[at : at + 16], "little")
    return both & _MASK, both >> 64


def _scattered(value: int) -> int:
    value &= _MASK
    value = (value ^ value >> 37) * 0x165667919E3779F9 & _MASK
    return value ^ value >> 32
