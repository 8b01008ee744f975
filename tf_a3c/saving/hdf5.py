"""Opening an .h5 file that may be damaged. The HDF5 library can crash on one, or loop for ever.

A file that ends with its own digest, as our exports do, is known to be whole. Any other is first read by a
trial process, which runs this file as a script; so it imports nothing from the package.
"""

import hashlib
import io
import math
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

MAX_NUMBERS = 500_000_000
MAX_BYTES = 8 * MAX_NUMBERS
_SEAL = b"tf_a3c sha256 "  # HDF5 ignores what follows its own end, and drops it if it changes the file.
_SEAL_BYTES = len(_SEAL) + 32
_FIRST_SUPERBLOCK = b"\x89HDF\r\n\x1a\n\0"
_TRIAL_SECONDS = 2  # Of CPU, and as many again for each 50 MB.


def seal(path: Path) -> None:
    digest = hashlib.sha256(path.read_bytes()).digest()
    with path.open("ab") as file:
        file.write(_SEAL + digest)


def open_checked(path: Path) -> h5py.File:
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise ValueError(f"not a plain file of at most {MAX_BYTES:,} bytes")
    content = path.read_bytes()
    if content.startswith(_FIRST_SUPERBLOCK):  # Its byte 20 is set while a program has the file open for writing.
        content = content[:20] + b"\0" + content[21:]
    data = memoryview(content)
    if data[-_SEAL_BYTES:-32] != _SEAL:
        _run_trial(path, _TRIAL_SECONDS * (1 + len(data) // 50_000_000))
    elif hashlib.sha256(data[:-_SEAL_BYTES]).digest() != data[-32:]:
        raise ValueError("its content has changed since it was written")
    return _open(content)[0]


def array(dataset: h5py.Dataset, shape: Sequence[int]) -> np.ndarray:
    if dataset.shape != tuple(shape):
        raise ValueError(f"{dataset.name} has shape {dataset.shape}, not {tuple(shape)}")
    with np.errstate(all="ignore"):
        values = np.asarray(dataset[()], np.float32)
    if not np.isfinite(values).all():
        raise ValueError(f"{dataset.name} is not finite")
    return values


def _open(content: bytes) -> tuple[h5py.File, list[h5py.HLObject]]:
    """The file, and all that is in it. HDF5 can point into other files, and declare arrays far larger than itself."""
    file = h5py.File(io.BytesIO(content), "r")  # By its path, HDF5 would refuse a file that the user has open.
    try:
        links: list[tuple[str, object]] = []
        file.visititems_links(lambda name, link: links.append((name, link)))
        items, total = [file], 0
        for name, link in links:
            item = file[name] if isinstance(link, h5py.HardLink) else None
            if item is None or (isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)):
                raise ValueError(f"{name} is a link")
            if isinstance(item, h5py.Dataset):
                total += math.prod(item.shape or ()) * max(1, item.dtype.itemsize // 8)
            items.append(item)
        if total > MAX_NUMBERS:
            raise ValueError(f"it declares {total:,} numbers")
        return file, items
    except BaseException:
        file.close()
        raise


def _run_trial(path: Path, seconds: int) -> None:
    command = [sys.executable, "-P", __file__, str(path), str(seconds)]
    try:
        trial = subprocess.run(command, capture_output=True, timeout=30 * seconds, stdin=subprocess.DEVNULL)
    except subprocess.TimeoutExpired:
        raise ValueError("HDF5 cannot get through it") from None
    if trial.returncode:
        raise ValueError(trial.stdout.decode(errors="replace") or "HDF5 cannot get through it")


def _trial(path: Path, seconds: int) -> None:
    if sys.platform != "win32":
        import resource

        limit = seconds + math.ceil(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
        resource.setrlimit(resource.RLIMIT_CPU, (limit, limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        for item in _open(path.read_bytes())[1]:
            dict(item.attrs)
            if isinstance(item, h5py.Dataset):
                item[()]
    except Exception as error:
        print(ascii(str(error))[1:-1] or type(error).__name__)
        sys.exit(1)


if __name__ == "__main__":
    _trial(Path(sys.argv[1]), int(sys.argv[2]))
