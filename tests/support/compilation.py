"""Compile Triton kernels for a GPU that is not present, with the arguments that the product launches them with.

The test process runs Triton's interpreter, which cannot compile, so the work happens in a subprocess.
"""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

# The maximum for one thread block, by compute capability, from the CUDA programming guide.
SHARED_MEMORY_BYTES = {80: 163 * 1024, 89: 99 * 1024, 90: 227 * 1024}


def compile_kernels(launch_kernels, capability):
    """Return the most shared memory that each kernel needs, by name, over the launches of `launch_kernels()`.

    `launch_kernels` is a module-level function that launches on CPU tensors. No kernel runs.
    """
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    import_path = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    command = [sys.executable, "-m", __name__, launch_kernels.__code__.co_filename, launch_kernels.__name__]
    process = subprocess.run(
        [*command, str(capability)],
        env=environment | {"PYTHONPATH": os.pathsep.join(import_path)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


def main(path, function_name, capability):
    from triton import JITFunction
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    target, shared_bytes, run = GPUTarget("cuda", int(capability), 32), {}, JITFunction.run
    driver.set_active(
        SimpleNamespace(get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target)
    )

    def compile_only(kernel, *arguments, warmup, **options):
        compiled = run(kernel, *arguments, warmup=True, **options)
        shared_bytes[kernel.__name__] = max(shared_bytes.get(kernel.__name__, 0), compiled.metadata.shared)

    JITFunction.run = compile_only
    runpy.run_path(path)[function_name]()
    print(json.dumps(shared_bytes))


if __name__ == "__main__":
    main(*sys.argv[1:])
