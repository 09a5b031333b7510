name: CI

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

env:
  # Hosted runners have no GPU, and torch's CPU build is gigabytes smaller.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Lint, compare the compiled GPU kernels with their baseline, and test
        run: .ci/run

  # A job of its own, so that nothing else runs while it measures.
  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge commit, and the branch that it merges into
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install torch==2.13.0 ".[html]"
      - name: Gate
        env:
          ALLOW: ${{ contains(github.event.pull_request.labels.*.name, 'removes-cases') && '--allow-missing' || '' }}
        run: kbench gate --base HEAD^1 --backend cpu --dtype bf16,int32,bool --out new.csv ${ALLOW:+"$ALLOW"}
      - if: ${{ !cancelled() && hashFiles('new.csv') != '' }}
        run: kbench report new.csv --html report.html
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: kbench
          path: |
            new.csv
            report.html
          if-no-files-found: ignore
