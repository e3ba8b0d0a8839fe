name: Set up Rollmark
description: Installs Rollmark, and puts credentials where it looks for them.

inputs:
  aws-role:
    description: An IAM role that trusts this repository through OIDC.
  ssh-key:
    description: A private key for the hosts in ROLLMARK_SSH_HOSTS.
  kubeconfig:
    description: The text of a kubeconfig file.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: | # Harbor needs the first; the last is the default
          3.12
          3.11
    - name: Allow the agent tests' sandbox
      shell: bash
      run: |
        tests/install_programs.sh smoke
        sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0
    - shell: bash
      run: pip install --constraint constraints.txt ".[learn,suite]"
    - name: Assume the AWS role, for as long as the job lasts
      if: inputs.aws-role
      shell: bash
      env:
        ROLE: ${{ inputs.aws-role }}
      run: |
        process=("$(command -v python)" "$GITHUB_ACTION_PATH/aws_credentials.py" "$ROLE")
        "${process[@]}" >/dev/null
        printf '[default]\ncredential_process = "%s" "%s" "%s"\n' "${process[@]}" >"$RUNNER_TEMP/aws-config"
        echo "AWS_CONFIG_FILE=$RUNNER_TEMP/aws-config" >>"$GITHUB_ENV"
        echo "AWS_DEFAULT_REGION=$AWS_REGION" >>"$GITHUB_ENV"
    - name: Write the keys to private files
      shell: bash
      env:
        SSH_KEY: ${{ inputs.ssh-key }}
        KUBE_CONFIG: ${{ inputs.kubeconfig }}
      run: |
        umask 077
        as_file() {
          printf '%s\n' "$2" >"$RUNNER_TEMP/$1"
          echo "$1=$RUNNER_TEMP/$1" >>"$GITHUB_ENV"
        }
        [ -z "$SSH_KEY" ] || as_file ROLLMARK_SSH_KEY "$SSH_KEY"
        [ -z "$KUBE_CONFIG" ] || as_file KUBECONFIG "$KUBE_CONFIG"
        echo "ROLLMARK_HOME=$RUNNER_TEMP/rollmark" >>"$GITHUB_ENV"
