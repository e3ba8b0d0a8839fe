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
  # For jq: the enabled tests. One that `rollmark init` wrote gets its command as `kind`, and its folder as `home`.
  ENABLED: |
    .[] | select(.frequency != "disabled")
    | . + first((.script | select(contains("--policy") | not) | capture(
        "^python -m rollmark (?<kind>[a-z]+) (?<home>release_tests[^ ]*)/(env.yaml|golden|learning.yaml)( |$)"
      )), {})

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
          rollmark list --smoke --json | jq -r "$ENABLED"' | select(.kind != "learn") | .name' >"$RUNNER_TEMP/tests"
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

          # Play each env on both commits: what an episode costs, and whether it goes as it did.
          local_envs=() unchanged_envs=()
          for spec in release_tests/env.yaml release_tests/*/env.yaml; do
            home=${spec%/*}
            grep -qs '^path:' "$spec" || continue
            local_envs+=("$home")
            git cat-file -e "$base:$spec" 2>/dev/null || continue
            # A change of behaviour must be declared: by new golden episodes, or by a Rollmark-Accept line.
            options=(--same-behaviour)
            if changed "$home/golden"; then options=(); fi
            rows=$(rollmark compare --env "$spec" --base "$base" --json "${options[@]}") || status=$?
            jq -r '.[] | "\(.test) \(.metric // "(the test)"): \(.verdict). \(.note // "")"' <<<"$rows"
            if jq -r '.[] | select(.metric == "behaviour") | .verdict' <<<"$rows" | grep -qx same; then
              unchanged_envs+=("$home")
            fi
          done
          if changed release_tests.yaml release_tests ':!*/golden/*' compute_templates .github/actions/rollmark \
            '*requirements*.txt' '*pyproject.toml' '*uv.lock'; then
            unchanged_envs=() # the experiment or the packages may have changed
          fi

          # check, replay and audit only pass or fail, so the other job's one run of them is enough.
          read -ra tests <<< "$TESTS"
          rollmark list --smoke --json -- "${tests[@]}" |
            jq -r --arg local "${local_envs[*]}" --arg unchanged "${unchanged_envs[*]}" "$ENABLED"' | select(
              if .kind == "learn" then .home | IN($unchanged | split(" ")[]) | not
              elif .kind == "rollout" or .kind == "stress" then .home | IN($local | split(" ")[]) | not
              else .kind | IN("check", "replay", "audit") | not end
            ) | .name' >"$RUNNER_TEMP/tests"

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
