"""Run one benchmark: `python scripts/benchmark.py NAME [ARGUMENTS]`. Without a name, list them."""

import ast
import runpy
import sys
from pathlib import Path

FILES = {path.stem: path for path in sorted((Path(__file__).parent / "benchmarks").glob("[a-z]*.py"))}


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in FILES:
        summaries = {name: ast.get_docstring(ast.parse(path.read_bytes())) for name, path in FILES.items()}
        sys.exit("\n".join([__doc__, *(f"  {name:12}{text.splitlines()[0]}" for name, text in summaries.items())]))
    runpy.run_module(f"benchmarks.{sys.argv.pop(1)}", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
