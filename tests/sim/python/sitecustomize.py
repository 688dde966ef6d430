"""CuPy calls CUDA's runtime through cuda.bindings, which has the real one linked in. This points it at the stand-in."""

import sys


def redirect_runtime():
    import ctypes

    from cuda.bindings import cyruntime

    stand_in = ctypes.CDLL("libcudart.so.13")
    set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
        ("PyCapsule_SetPointer", ctypes.pythonapi)
    )
    for name, capsule in cyruntime.__pyx_capi__.items():
        if hasattr(stand_in, name):
            set_pointer(capsule, ctypes.cast(getattr(stand_in, name), ctypes.c_void_p))


class BeforeCupy:
    def find_spec(self, name, path, target=None):
        if name == "cupy_backends":
            import contextlib

            with contextlib.suppress(ImportError):  # an older CuPy loads the runtime as a library
                redirect_runtime()


sys.meta_path.insert(0, BeforeCupy())
