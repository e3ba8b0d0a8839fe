#!/bin/bash
# Powers an instance off, which terminates it, once its cluster's deadline has passed.
# Only the head learns of a new deadline, so a worker stays for as long as the head answers.
# Usage: guard.sh FOLDER, which holds `expires_at` and, on a worker, `head` (HOST/PORT).
cd "$1" || exit

head_answers() {
  [ -s head ] && timeout 10 bash -c ": </dev/tcp/$(cat head)" 2>/dev/null
}

misses=0
while ((misses < 3)); do
  sleep 10
  if (($(date +%s) < $(cat expires_at))) || head_answers; then misses=0; else misses=$((misses + 1)); fi
done
poweroff
