"""What an exported module has in place of the libraries that it cannot import."""

from functools import cache

# msgspec's limits on a field matter only when a model file is checked.
Meta = dict


def crc32c(data: bytes, value: int = 0) -> int:
    """The CRC-32C (Castagnoli) of `data`, carried on from that of the bytes before it."""
    table, value = _crc_table(), value ^ 0xFFFFFFFF
    for byte in data:
        value = table[(value ^ byte) & 0xFF] ^ value >> 8
    return value ^ 0xFFFFFFFF


@cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [value >> 1 ^ 0x82F63B78 * (value & 1) for value in table]
    return table
