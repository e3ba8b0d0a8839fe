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
  # For jq: the enabled tests. `kind` is the command of one that `rollmark init` wrote. `replayed` says that the
  # suite replays its env's golden episodes: if the env plays otherwise, that fails or golden.yaml has changed.
  ENABLED: |
    map(select(.frequency != "disabled")) | map(.script) as $scripts | .[]
    | . + first((.script | capture("^python -m rollmark (?<kind>[a-z]+) (?<home>release_tests[^ ]*)/")), {})
    | "python -m rollmark replay \(.home)/golden" as $replay
    | .replayed = any($scripts[]; . == $replay)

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
          rollmark list --smoke --json |
            jq -r "$ENABLED"' | select(.kind != "learn" or (.replayed | not)) | .name' >"$RUNNER_TEMP/tests"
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
          changed() { ! git diff --quiet "$base" HEAD -- "$@"; }
          status=0

          # What an episode costs, for each env that the base has too.
          for spec in release_tests/env.yaml release_tests/*/env.yaml; do
            if grep -qs '^path:' "$spec" && git cat-file -e "$base:$spec" 2>/dev/null; then
              rollmark compare --env "$spec" --base "$base" --markdown || status=$?
            fi
          done

          # check, replay and audit only pass or fail, so the other job's one run of them is enough.
          wanted='(.kind | IN("check", "replay", "audit") | not) and (.replayed | not)'
          if changed release_tests.yaml release_tests compute_templates .github/actions/rollmark \
            '*requirements*.txt' '*pyproject.toml' '*uv.lock'; then
            wanted+=' or (.kind | IN("learn", "rollout"))'
          fi
          read -ra tests <<< "$TESTS"
          rollmark list --smoke --json -- "${tests[@]}" |
            jq -r "$ENABLED | select($wanted) | .name" >"$RUNNER_TEMP/tests"

          # A test that the change removes or disables is compared too, so that it cannot go unseen.
          if changed release_tests.yaml && git cat-file -e "$base:release_tests.yaml" 2>/dev/null; then
            git worktree add --quiet --detach "$RUNNER_TEMP/base" "$base"
            kept=$(rollmark list --json | jq "[$ENABLED | .name]")
            (cd "$RUNNER_TEMP/base" && rollmark list --json) |
              jq -r --argjson kept "$kept" "[$ENABLED | .name] - \$kept | .[]" >>"$RUNNER_TEMP/tests" ||
              printf '%s\n' "${tests[@]}" >"$RUNNER_TEMP/tests" # the base's suite cannot be read
          fi

          mapfile -t tests <"$RUNNER_TEMP/tests"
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
