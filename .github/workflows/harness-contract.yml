# Rollmark uses parts of OpenEnv's capture proxy that it does not export, so any release can move them.
# It uses private names of Ray's too, so the oldest Ray that it supports is tested here.
name: Harness contract

on:
  pull_request:
    paths:
      - .github/workflows/harness-contract.yml
      - constraints.txt
      - Makefile
      - pyproject.toml
      - src/rollmark/agents/**
      - src/rollmark/clusters/**
      - src/rollmark/runner/**
      - tests/agents/engines.py
      - tests/contract/**
      - tests/test_plain_install.py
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

  oldest-ray:
    name: A plain install on the oldest Ray
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test-oldest-ray
