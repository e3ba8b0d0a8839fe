#!/usr/bin/env bash
# Installs the programs that `make lint`, `make smoke`, `make test` or `make test-slow` drives, if they are missing.
# Usage: install_programs.sh lint|smoke|test|slow
set -euo pipefail
cd "$(dirname "$0")/.."

# program:Debian package
case $1 in
  lint) wanted=(node:nodejs npm:npm) ;;
  smoke) wanted=(bwrap:bubblewrap tmux:tmux) ;;
  *) wanted=(bwrap:bubblewrap tmux:tmux chromium:chromium) ;;
esac
if [ "$1" = slow ]; then
  wanted+=(sshd:openssh-server ssh:openssh-client rsync:rsync ip:iproute2 firefox-esr:firefox-esr)
  wanted+=(slurmctld:slurmctld slurmd:slurmd sbatch:slurm-client munged:munge)
fi
missing=()
for pair in "${wanted[@]}"; do
  PATH=$PATH:/usr/sbin command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
done

# Waits up to ten minutes for another install. apt's own lock timeout does not cover `update` or downloads.
apt_get() {
  local said until=$((SECONDS + 600))
  until said=$("${as_root[@]}" env LC_ALL=C DEBIAN_FRONTEND=noninteractive apt-get -qq "$@" 2>&1); do
    if [[ $said != *"Could not get lock"* ]] || [ $SECONDS -gt $until ]; then
      echo "$said" >&2
      return 1
    fi
    echo "Waiting for another install to release apt's lock" >&2
    sleep "${APT_RETRY_SECONDS:-5}"
  done
}

if [ ${#missing[@]} -gt 0 ]; then
  as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo -n)
  if ! { apt_get update && apt_get install --no-install-recommends "${missing[@]}"; }; then
    echo "The tests need these packages, which could not be installed with apt: ${missing[*]}" >&2
    exit 1
  fi
fi

from_conda_forge() { # FOLDER PACKAGE...
  [ -d ".tools/$1/bin" ] || micromamba create --quiet -y -p "$PWD/.tools/$1" -c conda-forge "${@:2}"
}
if [[ $1 = test || $1 = slow ]] && command -v micromamba >/dev/null; then
  from_conda_forge lint actionlint shellcheck
fi
if [ "$1" = slow ]; then
  from_conda_forge apptainer apptainer
  from_conda_forge minio minio-server
  from_conda_forge kube kubernetes-server kubernetes-client etcd
fi
