#!/bin/sh
# shellcheck source=frouter/packs/_common.sh
. "${0%/*}/_common.sh"
# shellcheck source=frouter/packs/openwrt/scripts/_leases.sh
. "${0%/*}/_leases.sh"

mac=$(mac_of "$FR_ARG_DEVICE")
as_root frouter-openwrt pause "$mac" >&2
reply "The internet is paused for $FR_ARG_DEVICE."
