name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip clones the checkout, to test installing from a git URL.
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
          cache: pip
      - run: bash .ci/run
