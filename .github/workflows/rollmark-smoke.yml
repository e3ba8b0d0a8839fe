# Smoke tests on the runner itself. They use no secrets or variables, so a fork's pull request can run them.
name: Smoke tests

on:
  pull_request:
  merge_group: # or a merge queue would wait for ever on these jobs

permissions:
  contents: read

concurrency:
  group: rollmark-smoke-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash # with pipefail

jobs:
  # Require both jobs: `compare` passes a test that is as flaky on the base.
  smoke:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/rollmark
      - name: Run the tests, and write the job's summary
        run: exec rollmark run --smoke --junit junit.xml
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: smoke-results-${{ github.run_attempt }}
          path: |
            junit.xml
            .rollmark
          include-hidden-files: true

  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    env:
      TESTS: performance_tests benchmark_* # names or globs; each test runs up to twice --max-pairs times
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2147483647 # all of this commit's ancestors; 0 would fetch the store's branch too
          persist-credentials: false
      - uses: ./.github/actions/rollmark
      - name: Compare with the merge base, and write the job's summary
        env:
          # A pull request's HEAD is its merge into the base branch, whose tip is the first parent.
          BASE: ${{ github.event.merge_group.base_sha || 'HEAD^1' }}
        run: |
          base=$(git rev-parse "$BASE")
          read -ra tests <<< "$TESTS"
          exec rollmark compare --base "$base" --smoke --markdown --max-pairs 20 -- "${tests[@]}"
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: compare-results-${{ github.run_attempt }}
          path: .rollmark
          include-hidden-files: true
