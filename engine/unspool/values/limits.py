"""Bounds on input, set far above real use, so that a broken file fails fast and by name."""

MEBIBYTE = 1 << 20

RECORD_BYTES = 256 * MEBIBYTE
NESTING_LEVELS = 1024
NUMBER_DIGITS = 100_000
DECOMPRESSED_BYTES = 4096 * MEBIBYTE
# Small archives may expand freely; past this size the ratio below applies too.
DECOMPRESSED_FREE_BYTES = 128 * MEBIBYTE
DECOMPRESSION_RATIO = 500
# Counted in values; a string counts as one more for every 32 characters.
COPIED_VALUES = 4_000_000


def in_mebibytes(size: int) -> str:
    return f"{size // MEBIBYTE:,} MiB"
