"""One eBPF object, through libbpf. Nothing is pinned, so all of it goes when the process does."""

import ctypes
import errno
import os
from collections.abc import Collection
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

LIBRARY = "libbpf.so.1"
BATCH_BYTES = 1 << 16

_ON_RECORD = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)
_HANDLES = (
    *("bpf_object__open_file", "bpf_object__next_program", "bpf_program__attach"),
    "ring_buffer__new",
)


class BpfObject:
    """Loaded, and attached. Every method raises `OSError`."""

    def __init__(self, path: Path, ring: str, without: Collection[str]) -> None:
        self._lib = lib = ctypes.CDLL(LIBRARY, use_errno=True)
        for name in _HANDLES:
            getattr(lib, name).restype = c_void_p
        lib.bpf_program__name.restype = c_char_p
        lib.libbpf_set_print(None)
        self._links: list[c_void_p] = []
        self._records: list[bytes] = []
        self._batch = [ctypes.create_string_buffer(BATCH_BYTES) for _ in range(2)]
        self._on_record = _ON_RECORD(self._keep)
        self._ring: c_void_p | None = None
        self._object = _handle(lib.bpf_object__open_file(bytes(path), None))
        try:
            self._load(without)
            self.ring_descriptor = self._map(ring)
            """Readable when a record has asked for attention."""
            self._ring = _handle(
                lib.ring_buffer__new(self.ring_descriptor, self._on_record, None, None)
            )
        except OSError:
            self.close()
            raise

    def records(self) -> list[bytes]:
        """Take all that the ring holds."""
        self._lib.ring_buffer__consume(self._ring)
        records, self._records = self._records, []
        return records

    def get(self, name: str, key: bytes, size: int) -> bytes:
        value = ctypes.create_string_buffer(size)
        _check(self._lib.bpf_map_lookup_elem(self._map(name), key, value))
        return value.raw

    def put(self, name: str, key: bytes, value: bytes) -> None:
        _check(self._lib.bpf_map_update_elem(self._map(name), key, value, c_uint64(0)))

    def delete(self, name: str, key: bytes) -> None:
        _check(self._lib.bpf_map_delete_elem(self._map(name), key))

    def items(
        self, name: str, key_bytes: int, value_bytes: int, take: bool = False
    ) -> tuple[bytes, bytes]:
        """A hash map's keys, and its values. With `take` they are deleted as they are read."""
        lib, place, start, keys, values = self._lib, c_uint64(), None, [], []
        read = lib.bpf_map_lookup_and_delete_batch if take else lib.bpf_map_lookup_batch
        while True:
            count = c_uint32(BATCH_BYTES // max(key_bytes, value_bytes))
            status = read(self._map(name), start, byref(place), *self._batch, byref(count), None)
            keys.append(ctypes.string_at(self._batch[0], count.value * key_bytes))
            values.append(ctypes.string_at(self._batch[1], count.value * value_bytes))
            if status == -errno.ENOENT:
                return b"".join(keys), b"".join(values)
            _check(status)
            start = byref(place)

    def close(self) -> None:
        while self._links:
            self._lib.bpf_link__destroy(self._links.pop())
        self._lib.ring_buffer__free(self._ring)
        self._lib.bpf_object__close(self._object)

    def _load(self, without: Collection[str]) -> None:
        lib, programs, program = self._lib, [], None
        while address := lib.bpf_object__next_program(self._object, program):
            program = c_void_p(address)
            if lib.bpf_program__name(program).decode() in without:
                lib.bpf_program__set_autoload(program, False)
            else:
                programs.append(program)
        _check(lib.bpf_object__load(self._object))
        for program in programs:
            self._links.append(_handle(lib.bpf_program__attach(program)))

    def _map(self, name: str) -> int:
        return _check(self._lib.bpf_object__find_map_fd_by_name(self._object, name.encode()))

    def _keep(self, _: int, data: int, size: int) -> int:
        self._records.append(ctypes.string_at(data, size))
        return 0


def _check(status: int) -> int:
    if status < 0:
        raise OSError(-status, os.strerror(-status))
    return status


def _handle(address: int | None) -> c_void_p:
    _check(0 if address else -ctypes.get_errno() or -errno.EINVAL)
    return c_void_p(address)
