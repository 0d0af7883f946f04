"""A script that steps through the simulation in the working directory, and saves its variables.

It runs in a process of its own, because libmf6 exits on an error and can be initialized only once.
It never solves, so it takes little longer than reading the input. It calls the library's BMI and
XMI functions directly: xmipy and NumPy would take several times as long to import.

    python -I -S memory_dump.py REQUEST_FILE RESULT_FILE

Both files are pickles. The request is (library path, step count, constant addresses, varying
addresses). The result maps each address that exists to its type and a list of its bytes: one item
for a constant, and one for each step otherwise.
"""

import ctypes
import pickle
import sys

_TYPE_NAME_BYTES = 256


def call_library(function: "ctypes._NamedFuncPointer", *arguments: object) -> None:
    if function(*arguments):
        sys.exit(f"{function.__name__} failed")


def get_type(library: ctypes.CDLL, address: bytes) -> str | None:
    """Return such as "DOUBLE (3)" or "STRING LEN=40 (3)", or None if there is no such variable."""
    name = ctypes.create_string_buffer(_TYPE_NAME_BYTES)
    return None if library.get_var_type(address, name) else name.value.decode()


def read_variable(library: ctypes.CDLL, address: bytes, type_name: str) -> bytes:
    """Return the variable's memory. Strings have one length, which includes a terminating NUL."""
    size = ctypes.c_int()
    call_library(library.get_var_nbytes, address, ctypes.byref(size))
    terminator_count = 0
    if type_name.startswith("STRING") and size.value:
        terminator_count = size.value // int(type_name.split()[1].removeprefix("LEN="))
    buffer = ctypes.create_string_buffer(size.value + terminator_count)
    if size.value:
        call_library(library.get_value, address, ctypes.byref(ctypes.pointer(buffer)))
    return buffer.raw


def dump_variables(
    library_path: str, step_count: int, constant_addresses: list[str], varying_addresses: list[str]
) -> dict[str, tuple[str, list[bytes]]]:
    library = ctypes.CDLL(library_path)
    variables: dict[str, tuple[str, list[bytes]]] = {}

    def append_values(addresses: list[str]) -> None:
        for address in addresses:
            if type_name := get_type(library, address.encode()):
                data = read_variable(library, address.encode(), type_name)
                _, history = variables.setdefault(address, (type_name, []))
                # A repeated object is held, and pickled, once.
                history.append(history[-1] if history[-1:] == [data] else data)

    call_library(library.initialize)
    append_values(constant_addresses)
    for _ in range(step_count):
        call_library(library.prepare_time_step, ctypes.byref(ctypes.c_double()))
        call_library(library.prepare_solve, ctypes.byref(ctypes.c_int(1)))  # applies time series
        append_values(varying_addresses)
    return variables


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as request, open(sys.argv[2], "wb") as result:
        pickle.dump(dump_variables(*pickle.load(request)), result)
