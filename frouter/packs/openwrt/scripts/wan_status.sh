#!/bin/sh
# shellcheck source=frouter/packs/_common.sh
. "${0%/*}/_common.sh"

status=$(as_root frouter-openwrt wan)
up=$(jsonfilter -s "$status" -e '@.up')
address=$(jsonfilter -s "$status" -e '@["ipv4-address"][0].address') || true

if [ "$up" = true ]; then
    reply "The WAN link is up${address:+, with address $address}."
else
    reply "The WAN link is down."
fi
