# Nightly, weekly and manual runs, with history and the dashboard. These repository variables are optional:
#   ROLLMARK_TARGET  aws, ssh, kubernetes or a dashboard URL; by default, the runner itself
#   ROLLMARK_STORE   s3://bucket/prefix or git:REMOTE#BRANCH; by default, this repository's branch rollmark-history
#   ROLLMARK_PAGES   true publishes the dashboard, ends of logs included, on GitHub Pages
#   ROLLMARK_RUNNER  a label of your own runners; GitHub's stop after six hours
name: Release tests

on:
  schedule:
    - cron: 17 2 * * 0-5
    - cron: 17 2 * * 6 # with the weekly tests
  workflow_dispatch:
    inputs:
      tests:
        description: A test's name, or a glob
        default: "*"
      target:
        description: local, aws, ssh, kubernetes or a dashboard URL
      smoke:
        description: Run as smoke tests
        type: boolean
      keep:
        description: Keep a failed test's cluster this long, such as 30m

permissions:
  contents: read

# GitHub lets one run of a group wait, and cancels it when another comes. With these two groups, at most one
# scheduled run and one run by hand reach the job's own group, so neither cancels the other.
concurrency: rollmark-suite-${{ github.event_name }}

defaults:
  run:
    shell: bash # with pipefail

env:
  TARGET: ${{ inputs.target || vars.ROLLMARK_TARGET || 'local' }}
  STORE: ${{ vars.ROLLMARK_STORE || 'git:origin#rollmark-history' }}
  AWS_REGION: ${{ vars.AWS_REGION || 'us-west-2' }}
  ROLLMARK_SSH_HOSTS: ${{ vars.ROLLMARK_SSH_HOSTS }}
  ROLLMARK_DASHBOARD_URL: ${{ vars.ROLLMARK_DASHBOARD_URL }}

jobs:
  test:
    runs-on: ${{ vars.ROLLMARK_RUNNER || 'ubuntu-latest' }}
    concurrency: rollmark-suite # two runs would compete for the same hosts
    timeout-minutes: 1410 # the job's token ends after 24 hours, and the last steps need it
    permissions:
      contents: write # for the branch that holds the history
      id-token: write
    outputs:
      page: ${{ steps.page.outcome == 'success' && format('github-pages-{0}', github.run_attempt) || '' }}
    steps:
      - uses: actions/checkout@v5
      - name: Fetch every branch but the store's, to confirm and bisect on earlier commits
        run: |
          history=rollmark-history
          case $STORE in git:*#*) history=${STORE#*#} ;; esac
          git fetch --quiet --depth=2147483647 origin "$(git rev-parse HEAD)" \
            '+refs/heads/*:refs/remotes/origin/*' ^refs/heads/rollmark-history "^refs/heads/$history"
      - id: setup
        uses: ./.github/actions/rollmark
        with:
          aws-role: ${{ vars.ROLLMARK_AWS_ROLE }}
          ssh-key: ${{ secrets.ROLLMARK_SSH_KEY }}
          kubeconfig: ${{ secrets.ROLLMARK_KUBECONFIG }}

      - name: Run the smoke forms of the rarer tests, without which their last pass does not count
        if: github.event.schedule
        env:
          RAY_AUTH_TOKEN: ${{ secrets.RAY_AUTH_TOKEN }}
        run: |
          rarer='IN("nightly-3x", "weekly", "monthly", "manual")'
          names=$(rollmark list --json | jq -r ".[] | select([.frequency, .smoke_frequency] | all($rarer)) | .name")
          [ -n "$names" ] || exit 0
          mapfile -t tests <<< "$names"
          exec rollmark run --smoke --on "$TARGET" --store "$STORE" -- "${tests[@]}"
      - id: run
        name: Run the tests, and confirm suspect results
        if: ${{ !cancelled() && steps.setup.outcome == 'success' }}
        env:
          FREQUENCY: ${{ github.event.schedule && (endsWith(github.event.schedule, '6') && 'weekly,nightly' || 'nightly') }}
          TESTS: ${{ inputs.tests || '*' }}
          SMOKE: ${{ inputs.smoke && 'yes' || '' }}
          KEEP: ${{ inputs.keep }}
          RAY_AUTH_TOKEN: ${{ secrets.RAY_AUTH_TOKEN }}
          ROLLMARK_WEBHOOK_URL: ${{ secrets.ROLLMARK_WEBHOOK_URL }}
        run: >-
          exec rollmark run --confirm --on "$TARGET" --store "$STORE" --junit junit.xml
          ${FREQUENCY:+--frequency "$FREQUENCY"} ${SMOKE:+--smoke} ${KEEP:+--keep-on-failure "$KEEP"}
          -- "$TESTS"
      - name: Find the commit behind each confirmed regression
        if: ${{ !cancelled() && steps.run.outcome != 'skipped' }}
        env:
          RAY_AUTH_TOKEN: ${{ secrets.RAY_AUTH_TOKEN }}
          ROLLMARK_WEBHOOK_URL: ${{ secrets.ROLLMARK_WEBHOOK_URL }}
        run: exec rollmark bisect --confirmed --on "$TARGET" --store "$STORE"
      - name: End the clusters of a cancelled run
        if: cancelled()
        run: >-
          rollmark cluster list --json | jq -r '.[] | select(.target != "local") | .name'
          | xargs -r rollmark cluster down

      - id: dashboard
        if: ${{ !cancelled() && steps.run.outcome != 'skipped' }}
        run: rollmark dashboard --store "$STORE" --out dashboard
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: results-${{ github.run_attempt }} # a rerun keeps the artifacts of earlier attempts
          path: |
            junit.xml
            dashboard
      - name: Keep what the store did not take
        if: always()
        uses: actions/upload-artifact@v6
        with:
          name: unsent-${{ github.run_attempt }}
          path: |
            ${{ runner.temp }}/rollmark/stores/*/outbox
            ${{ runner.temp }}/rollmark/stores/*/large
          if-no-files-found: ignore
      - id: page
        if: >-
          !cancelled() && steps.dashboard.outcome == 'success' && vars.ROLLMARK_PAGES == 'true'
          && (github.event.schedule || github.ref_name == github.event.repository.default_branch)
        uses: actions/upload-pages-artifact@v4
        with:
          name: github-pages-${{ github.run_attempt }}
          path: dashboard

      - name: Can we ship?
        if: ${{ !cancelled() && steps.run.outcome != 'skipped' }}
        run: rollmark gate --store "$STORE" --markdown | tee -a "$GITHUB_STEP_SUMMARY"

  publish:
    needs: test
    if: ${{ !cancelled() && needs.test.outputs.page }}
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
        with:
          # Not this attempt's number: a rerun of this job alone publishes what the earlier one built.
          artifact_name: ${{ needs.test.outputs.page }}
