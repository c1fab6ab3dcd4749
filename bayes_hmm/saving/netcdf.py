"""A tree of datasets as the bytes of a netCDF file that ends in a checksum, and back.

HDF5 can hang or crash on a damaged file, so the checksum is of the bytes, and is tested before HDF5 sees them.
"""

import hashlib
import io
from typing import Any

import xarray as xr

_MARK = b"\nbayes_hmm sha256 "
_SEAL_SIZE = len(_MARK) + 64
_HDF5 = b"\x89HDF\r\n\x1a\n"
_END_ADDRESS_AT = {0: 40, 1: 44, 2: 28, 3: 28}  # by the version of HDF5's superblock, for addresses of 8 bytes
_MOST_GROWTH = 16


def sealed(content: bytes) -> bytes:
    """HDF5 reads no further than the end that its first block states, so other programs pass over the checksum."""
    return content + _MARK + hashlib.sha256(content).hexdigest().encode()


def to_bytes(tree: xr.DataTree) -> bytes:
    return sealed(bytes(tree.to_netcdf(engine="h5netcdf")))


def _number(content: bytes, at: int, size: int = 8) -> int:
    return int.from_bytes(content[at : at + size], "little")


def _is_bare_hdf5(content: bytes) -> bool:
    """Whether the file ends just where it says it does, so that no checksum was cut short or overwritten."""
    at = _END_ADDRESS_AT.get(_number(content, len(_HDF5), 1))
    return content.startswith(_HDF5) and at is not None and _number(content, at) == len(content)


def _require_sound_heaps(content: bytes) -> None:
    """HDF5 keeps text in heaps that have no checksum, and loops for ever on an entry of no length."""
    end = 0
    while (start := content.find(b"GCOL\x01\0\0\0", end)) >= 0:
        at, end = start + 16, start + max(_number(content, start + 8), 16)
        while at + 16 <= end:
            size = _number(content, at + 8)
            at += (step := 16 + -(-size // 8) * 8 if _number(content, at, 2) else size)
            if step < 16 or at > end:
                raise ValueError("a block of its text is overwritten")


def _require_self_contained(content: bytes) -> None:
    """HDF5 can also point to other files, load plug-ins, and declare arrays that it does not hold."""
    import h5py

    with h5py.File(io.BytesIO(content), "r") as file:
        items: list[Any] = [file["/"]]
        seen, size = set(), 0
        for item in items:
            if item.id in seen:
                raise ValueError("it holds one part under several names")
            seen.add(item.id)
            if isinstance(item, h5py.Group):
                if not all(isinstance(item.get(name, getlink=True), h5py.HardLink) for name in item):
                    raise ValueError("it holds a link")
                items += [item[name] for name in item]
            elif isinstance(item, h5py.Dataset):
                size += item.nbytes
                if item.external or item.is_virtual or size > _MOST_GROWTH * len(content):
                    raise ValueError("it declares numbers that it does not hold")
                options = item.id.get_create_plist()
                if any(options.get_filter(i)[0] > h5py.h5z.FILTER_FLETCHER32 for i in range(options.get_nfilters())):
                    raise ValueError("it needs a plug-in")


def from_bytes(content: bytes) -> tuple[xr.DataTree, bool]:
    """The tree, and whether a checksum vouches for it. A file without one is read if it shows no damage."""
    vouched = content[-_SEAL_SIZE:].startswith(_MARK)
    body = content[:-_SEAL_SIZE] if vouched else content
    if not (sealed(body) == content if vouched else _is_bare_hdf5(content)):
        raise ValueError("its checksum does not match" if vouched else "it does not begin and end as one does")
    _require_sound_heaps(body)
    _require_self_contained(body)
    return xr.load_datatree(io.BytesIO(body), engine="h5netcdf"), vouched
