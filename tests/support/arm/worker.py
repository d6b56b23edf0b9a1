"""Runs in the emulated Python: answers emulator.py's calls until its input ends."""

import pickle
import sys

from compiler.cpu.runtime import Runtime
from compiler.runtime.weights import page_aligned


def load(executable, weights, target, owner):
    aligned = {region: page_aligned(len(data)) for region, data in weights.items()}
    for region, data in weights.items():
        aligned[region][:] = data
    return Runtime(executable, aligned, target, 0, owner)


def main():
    runtimes = {}
    while sys.stdin.buffer.peek(1):
        freed, number, method, arguments = pickle.load(sys.stdin.buffer)
        for each in freed:
            del runtimes[each]
        if method == "load":
            runtimes[number], result = load(*arguments[:-1], runtimes.get(arguments[-1])), None
        else:
            result = getattr(runtimes[number], method)(*arguments)
        pickle.dump(arguments[1] if method == "read" else result, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
