"""Builds the CPU kernel. All else is in pyproject.toml."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildInParallel(build_ext):
    """setuptools compiles the files of an extension one after another."""

    def build_extensions(self):
        compile_files = self.compiler.compile

        def compile_each(sources, **options):
            with ThreadPoolExecutor() as pool:
                return [made for (made,) in pool.map(lambda source: compile_files([source], **options), sources)]

        self.compiler.compile = compile_each
        super().build_extensions()


def files(pattern):
    return sorted(path.as_posix() for path in Path("kernel").glob(pattern))


xla_headers = Path(importlib.util.find_spec("jaxlib").origin).with_name("include")

kernel = Extension(
    "jbn._engine.executors._kernel",
    files("*.cc"),
    depends=files("*.h"),
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    extra_compile_args=[
        "-std=c++17",
        "-O2",
        "-g0",
        "-ffp-contract=fast",
        "-fvisibility=hidden",
        f"-isystem{xla_headers}",
    ],
    extra_link_args=["-pthread"],
    py_limited_api=True,
    optional=True,  # with no compiler the install goes on, and jbn uses its JAX executor
)

setup(
    ext_modules=[kernel], cmdclass={"build_ext": BuildInParallel}, options={"bdist_wheel": {"py_limited_api": "cp311"}}
)
