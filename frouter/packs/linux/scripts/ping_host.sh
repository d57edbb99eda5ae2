#!/bin/sh
# shellcheck source=frouter/packs/_common.sh
. "${0%/*}/_common.sh"

host=$FR_ARG_HOST
require_name "$host"

# BusyBox exits with 1 both for silence and for errors, so the summary decides.
output=$(ping -c 3 -W 2 "$host" 2>&1) || true
received=$(printf '%s\n' "$output" | awk '/packets transmitted/ { print $4 }')
average=$(printf '%s\n' "$output" | sed -n 's|.*min/avg.* = [^/]*/\([^/]*\)/.*|\1|p')

case $received in
'') fail "$output" ;;
0) reply "$host does not answer." ;;
*) reply "$host answered $received of 3 pings, in $average ms on average." ;;
esac
