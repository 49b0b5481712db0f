"""A system call filter that closes the ways out of a network namespace.

A Unix socket is reached by its path, on a read-only mount too, and a vsock belongs to no namespace. So a command may
open only IP and netlink sockets, and pairs that stay connected to each other. io_uring would open them unfiltered.
"""

import errno
import os
import struct
import sys

assert sys.platform == "linux"

# The audit architecture, and the numbers of `socket` and `socketpair`.
_MACHINES = {"x86_64": (0xC000003E, 41, 53), "aarch64": (0xC00000B7, 198, 199)}
_IO_URING_SETUP = 425
_X32_CALLS = 0x40000000
_AF_INET, _AF_INET6, _AF_NETLINK = 2, 10, 16
_SOCK_STREAM, _SOCK_SEQPACKET, _SOCK_TYPE_MASK = 1, 5, 0xF

_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24  # offsets in `struct seccomp_data`
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06  # classic BPF
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000

# An operation, its operand, and the labels to jump to if it holds and if it does not.
_Instruction = tuple[int, int] | tuple[int, int, str | None, str | None]


def socket_filter() -> bytes:
    """Return the filter as a BPF program. Raises `OSError` on a processor whose system calls it does not know."""
    if (machine := os.uname().machine) not in _MACHINES:
        raise OSError(f"there is no system call filter for {machine}")
    architecture, socket, socketpair = _MACHINES[machine]
    return _assemble(
        (_LOAD, _ARCHITECTURE),
        (_IF_EQUAL, architecture, None, "refuse"),
        (_LOAD, _NUMBER),
        (_IF_AT_LEAST, _X32_CALLS, "refuse", None),
        (_IF_EQUAL, _IO_URING_SETUP, "refuse", None),
        (_IF_EQUAL, socketpair, "pair", None),
        (_IF_EQUAL, socket, None, "allow"),
        (_LOAD, _FIRST_ARGUMENT),
        (_IF_EQUAL, _AF_INET, "allow", None),
        (_IF_EQUAL, _AF_INET6, "allow", None),
        (_IF_EQUAL, _AF_NETLINK, "allow", "refuse_family"),
        "pair",
        (_LOAD, _SECOND_ARGUMENT),
        (_AND, _SOCK_TYPE_MASK),
        (_IF_EQUAL, _SOCK_STREAM, "allow", None),
        (_IF_EQUAL, _SOCK_SEQPACKET, "allow", "refuse_family"),
        "allow",
        (_RETURN, _ALLOW),
        "refuse",
        (_RETURN, _FAIL | errno.EPERM),
        "refuse_family",
        (
            _RETURN,
            _FAIL | errno.EAFNOSUPPORT,
        ),  # an error that little else gives, so the sandbox can be named as its cause
    )


def _assemble(*lines: str | _Instruction) -> bytes:
    labels: dict[str, int] = {}
    instructions: list[_Instruction] = []
    for line in lines:
        if isinstance(line, str):
            labels[line] = len(instructions)
        else:
            instructions.append(line)
    program = b""
    for following, instruction in enumerate(instructions, 1):
        jumps = [labels[label] - following if label else 0 for label in instruction[2:] or (None, None)]
        program += struct.pack("=HBBI", instruction[0], *jumps, instruction[1])
    return program
