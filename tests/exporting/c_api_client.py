"""Runs a SavedModel through libtensorflow's C API, the library that TF Serving loads models with.

It runs in a process without TensorFlow or NumPy, whose C++ libraries clash with conda-forge's.
"""

import array
import ctypes
import ctypes.util
import os
import subprocess
import sys
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p

TF_UINT8 = 4


class Output(ctypes.Structure):
    _fields_ = [("operation", c_void_p), ("index", c_int)]


def find_library():
    return os.environ.get("LIBTENSORFLOW") or ctypes.util.find_library("tensorflow")


def run_in_subprocess(directory, input_name, output_name, images):
    """Returns the flattened float32 tensor `output_name` for uint8 `images`."""
    arguments = [directory, input_name, output_name, *map(str, images.shape)]
    command = [sys.executable, "-P", __file__, *arguments]
    return array.array("f", subprocess.check_output(command, input=images.tobytes()))


def run_saved_model(directory, input_name, output_name, *dimensions, pixels):
    library = ctypes.CDLL(find_library())

    def call(name, *arguments, result_type=c_void_p):
        function = getattr(library, name)
        function.restype = result_type
        result = function(*arguments)
        return c_void_p(result) if result_type is c_void_p else result

    def call_checked(name, *arguments):
        result = call(name, *arguments, status := call("TF_NewStatus"))
        if call("TF_GetCode", status, result_type=c_int):
            raise RuntimeError(call("TF_Message", status, result_type=c_char_p).decode())
        return result

    def find_tensor(name):
        operation_name, index = name.split(":")
        operation = call("TF_GraphOperationByName", graph, operation_name.encode())
        return byref(Output(operation, int(index)))

    graph, options = call("TF_NewGraph"), call("TF_NewSessionOptions")
    path, tags = os.fsencode(directory), (c_char_p * 1)(b"serve")
    session = call_checked(
        "TF_LoadSessionFromSavedModel", options, None, path, tags, 1, graph, None
    )

    shape = (c_int64 * len(dimensions))(*map(int, dimensions))
    tensor = call("TF_AllocateTensor", TF_UINT8, shape, len(shape), c_size_t(len(pixels)))
    ctypes.memmove(call("TF_TensorData", tensor), pixels, len(pixels))
    feeds = find_tensor(input_name), byref(tensor), 1
    fetches = find_tensor(output_name), byref(result := c_void_p()), 1
    call_checked("TF_SessionRun", session, None, *feeds, *fetches, None, 0, None)
    byte_count = call("TF_TensorByteSize", result, result_type=c_size_t)
    return ctypes.string_at(call("TF_TensorData", result), byte_count)


if __name__ == "__main__":
    sys.stdout.buffer.write(run_saved_model(*sys.argv[1:], pixels=sys.stdin.buffer.read()))
