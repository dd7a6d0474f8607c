# Never run: written without a Mac, and checked only with actionlint.
name: Apple Silicon

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash # With pipefail.

jobs:
  bench:
    runs-on: macos-15
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install .
      - name: Check and time the installed package
        working-directory: ${{ runner.temp }}
        run: |
          russet doctor
          russet bench HuggingFaceTB/SmolLM2-135M-Instruct | tee -a "$GITHUB_STEP_SUMMARY"

  test:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install the programs that the tests start
        run: |
          brew install redis postgresql@17 caddy prometheus
          echo "$(brew --prefix postgresql@17)/bin" >> "$GITHUB_PATH"
      - name: Test
        run: |
          sudo sysctl kern.ipc.somaxconn=2048
          ulimit -n 10240
          make test
