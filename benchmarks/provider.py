"""python -m benchmarks.provider: fuser's results on a target's provider, over the original on the CPU one."""

import argparse
import sys
from functools import partial

import fuser
from fuser import files
from fuser.runtime import Runtime
from fuser.targets import TARGETS
from models.zoo import ZOO

from .runtimes import load_onnxruntime
from .selection import HELD_OUT_SEED, TOOL_SEED
from .table import cell, markdown_table
from .timing import describe_machine, paired_speedup, time_rounds

TOOL_SAMPLES, HELD_OUT_SAMPLES = 32, 24


def measure(name: str, precision: str, runtime: Runtime, threads: int) -> dict[str, str]:
    model = ZOO[name]
    assert model.agreement is not None
    samples, feeds = model.feeds(TOOL_SAMPLES, TOOL_SEED), model.feeds(HELD_OUT_SAMPLES, HELD_OUT_SEED)
    target = runtime.target.name
    result = fuser.optimize(
        model.path(), samples=samples, target=target, precision=precision, threads=threads
    )
    session = runtime.load(files.load(result.model), timed=True)
    original = load_onnxruntime(model.path(), threads)
    agreement = model.agreement(list(map(original, feeds)), [[*session.run(fed).values()] for fed in feeds])
    rounds = time_rounds(
        {"before": partial(original, feeds[0]), "after": partial(session.run, feeds[0])}, 1.5
    )
    speed = paired_speedup(rounds["before"], rounds["after"])
    return {"Model": name, "Precision": precision, "Speed": cell(speed), "Agreement": f"{agreement:.4f}"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.provider")
    parser.add_argument("target", choices=TARGETS)
    scored = [name for name, model in ZOO.items() if model.agreement]
    parser.add_argument("--models", nargs="+", choices=scored, default=["mtcnn-onet"])
    parser.add_argument("--precision", nargs="+", default=["fp32", "bf16"])
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    runtime = Runtime.for_target(TARGETS[arguments.target], arguments.threads)
    if runtime.substitution:
        sys.exit(f"Nothing to time. {runtime.substitution}")
    rows = [
        measure(name, precision, runtime, arguments.threads)
        for name in arguments.models
        for precision in arguments.precision
    ]
    print(f"{runtime.provider} on {describe_machine()}.\n\n{markdown_table(rows)}")


if __name__ == "__main__":
    main()
