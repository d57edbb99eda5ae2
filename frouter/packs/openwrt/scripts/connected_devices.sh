#!/bin/sh
# shellcheck source=frouter/packs/_common.sh
. "${0%/*}/_common.sh"
# shellcheck source=frouter/packs/openwrt/scripts/_leases.sh
. "${0%/*}/_leases.sh"

all=$(leases)
list=$(printf '%s\n' "$all" | awk 'NF { print "- " ($4 == "*" ? $2 : $4) " (" $3 ")" }' | sort -f)

if [ -n "$list" ]; then
    reply "Devices with a DHCP lease:
$list"
else
    reply "No device holds a DHCP lease."
fi
