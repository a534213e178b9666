"""A snapshot of an etcd that holds nothing: a bbolt file of version 2, followed by its SHA-256."""

import hashlib
import struct

_PAGE_SIZE = 4096
_MAGIC, _VERSION = 0xED0CDAED, 2
_LEAF, _META, _FREE_LIST = 0x02, 0x04, 0x10
_FREE_LIST_PAGE, _ROOT_PAGE, _PAGES = 2, 3, 4
_IS_BUCKET = 1
_ELEMENT_SIZE = 16
# etcdutl writes into these without making them.
_BUCKETS = (b"key", b"meta")


def content() -> bytes:
    """Return the bytes of the empty snapshot."""
    pages = (_meta_page(0), _meta_page(1), _page_header(_FREE_LIST_PAGE, _FREE_LIST), _root_page())
    database = b"".join(page.ljust(_PAGE_SIZE, b"\0") for page in pages)
    return database + hashlib.sha256(database).digest()


def _page_header(number: int, kind: int, elements: int = 0) -> bytes:
    return struct.pack("<QHHI", number, kind, elements, 0)


def _meta_page(number: int) -> bytes:
    fields = struct.pack(
        "<4I5Q", _MAGIC, _VERSION, _PAGE_SIZE, 0, _ROOT_PAGE, 0, _FREE_LIST_PAGE, _PAGES, number
    )
    return _page_header(number, _META) + fields + struct.pack("<Q", _fnv1a(fields))


def _root_page() -> bytes:
    """Build the root page, which lists the empty buckets.

    A bucket whose own root is page 0 has its leaf inline.
    """
    empty_bucket = struct.pack("<QQ", 0, 0) + _page_header(0, _LEAF)
    elements = entries = b""
    for index, name in enumerate(_BUCKETS):
        distance = _ELEMENT_SIZE * (len(_BUCKETS) - index) + len(entries)
        elements += struct.pack("<4I", _IS_BUCKET, distance, len(name), len(empty_bucket))
        entries += name + empty_bucket
    return _page_header(_ROOT_PAGE, _LEAF, len(_BUCKETS)) + elements + entries


def _fnv1a(data: bytes) -> int:
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value
