#!/bin/sh
# shellcheck source=frouter/packs/_common.sh
. "${0%/*}/_common.sh"

all=$(ip -o addr show)
list=$(printf '%s\n' "$all" | awk '/ scope global/ { sub("/.*", "", $4); print "- " $2 ": " $4 }')

if [ -n "$list" ]; then
    reply "Addresses of this box:
$list"
else
    reply "This box has no network address."
fi
