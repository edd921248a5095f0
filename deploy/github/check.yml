# `reprolm init` puts this in .github/workflows/. docs/checking.md explains the check.
name: reprolm check
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements/base.lock
      - run: make venv
      - name: reprolm check
        shell: bash  # Named, it has pipefail, without which tee would hide a failure.
        run: .venv/bin/reprolm check | tee -a "$GITHUB_STEP_SUMMARY"
