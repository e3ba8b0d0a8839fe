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

env:
  # For jq: the enabled tests. `replayed` is the command of a test whose env has golden episodes that the
  # suite replays. If that env plays otherwise, either the replay fails or the golden episodes changed.
  ENABLED: |
    map(select(.frequency != "disabled")) | map(.script) as $scripts | .[]
    | .replayed = first(
        (.script | capture("^python -m rollmark (?<command>[a-z]+) (?<home>release_tests[^ ]*)/")
          | "python -m rollmark replay \(.home)/golden" as $replay
          | select(any($scripts[]; . == $replay)) | .command),
        null)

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
        run: |
          # The other job trains when there is a reason to, and so does every night.
          rollmark list --smoke --json | jq -r "$ENABLED"' | select(.replayed != "learn") | .name' >"$RUNNER_TEMP/tests"
          mapfile -t tests <"$RUNNER_TEMP/tests"
          exec rollmark run --smoke --junit junit.xml -- "${tests[@]}"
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
      TESTS: "*" # names or globs; each test runs up to twice --max-pairs times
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
          changed() { ! git diff --quiet "$base" HEAD -- "$@"; }
          status=0

          # What an episode costs, for each env that the base has too.
          for spec in release_tests/env.yaml release_tests/*/env.yaml; do
            if grep -qs '^path:' "$spec" && git cat-file -e "$base:$spec" 2>/dev/null; then
              rollmark compare --env "$spec" --base "$base" --markdown || status=$?
            fi
          done

          read -ra tests <<< "$TESTS"
          if ! changed release_tests.yaml; then
            wanted='.replayed == null'
            if changed release_tests compute_templates .github/actions/rollmark \
              '*requirements*.txt' '*pyproject.toml' '*uv.lock'; then
              wanted+=' or .replayed == "learn" or .replayed == "rollout"'
            fi
            rollmark list --smoke --json -- "${tests[@]}" | jq -r "$ENABLED | select($wanted) | .name" >"$RUNNER_TEMP/tests"
            mapfile -t tests <"$RUNNER_TEMP/tests"
          fi
          if ((${#tests[@]})); then
            rollmark compare --base "$base" --smoke --markdown --max-pairs 20 -- "${tests[@]}" || status=$?
          fi
          exit "$status"
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: compare-results-${{ github.run_attempt }}
          path: .rollmark
          include-hidden-files: true
