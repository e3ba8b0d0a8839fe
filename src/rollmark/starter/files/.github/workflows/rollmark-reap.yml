# Clusters end themselves at their deadline. This ends any that failed to, and removes what they left.
name: Reap clusters

on:
  schedule:
    - cron: 47 */6 * * *
  workflow_dispatch:

permissions:
  contents: read
  id-token: write

jobs:
  reap:
    if: contains(fromJSON('["aws", "ssh", "kubernetes"]'), vars.ROLLMARK_TARGET)
    runs-on: ${{ vars.ROLLMARK_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 30
    env:
      TARGET: ${{ vars.ROLLMARK_TARGET }}
      AWS_REGION: ${{ vars.AWS_REGION || 'us-west-2' }}
      ROLLMARK_SSH_HOSTS: ${{ vars.ROLLMARK_SSH_HOSTS }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/rollmark
        with:
          aws-role: ${{ vars.ROLLMARK_AWS_ROLE }}
          ssh-key: ${{ secrets.ROLLMARK_SSH_KEY }}
          kubeconfig: ${{ secrets.ROLLMARK_KUBECONFIG }}
      - run: rollmark cluster reap --on "$TARGET"
