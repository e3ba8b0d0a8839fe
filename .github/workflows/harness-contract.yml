# Rollmark uses parts of OpenEnv's capture proxy that it does not export, so any release can move them.
name: Harness contract

on:
  pull_request:
    paths:
      - .github/workflows/harness-contract.yml
      - constraints.txt
      - pyproject.toml
      - src/rollmark/agents/**
      - tests/agents/engines.py
      - tests/contract/**
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  contract:
    name: ${{ matrix.openenv }} OpenEnv
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        openenv: [locked, latest]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Run the contract; a skip or an empty report fails it
        run: tests/contract/run.sh ${{ matrix.openenv }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: contract-${{ matrix.openenv }}-${{ github.run_attempt }}
          path: .tools/contract-${{ matrix.openenv }}/report.xml
          include-hidden-files: true
