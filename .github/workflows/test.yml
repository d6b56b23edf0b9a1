name: Test

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: .ci/run

  # Most tests need tools that are fetched only for x86-64 Linux. These are the ones that depend on the system.
  other-systems:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Run the compiler's kernels
        run: scripts/test tests/compiler/cpu/test_kernels.py tests/compiler/importer/test_conformance.py tests/compiler/runtime
      - name: Run the commands on a Mac
        if: runner.os == 'macOS'
        run: scripts/test -m "not zoo" tests/end_to_end/test_macos.py
      - name: Run and limit processes on Linux
        if: runner.os == 'Linux'
        run: scripts/test tests/runners/process tests/runners/subjects/test_timing.py
      - name: Check the machine, and find the demo's slowdown
        run: |
          scripts/pacebot doctor --target cpu
          scripts/pacebot demo | tee "$RUNNER_TEMP/report"
          grep --quiet "^1 of 1 model is slower" "$RUNNER_TEMP/report"
