#!/bin/sh
# shellcheck source=contrib/packs/common.sh
. "${0%/*}/_common.sh"
# shellcheck source=contrib/packs/openwrt/scripts/_leases.sh
. "${0%/*}/_leases.sh"

mac=$(mac_of "$FR_ARG_DEVICE")
as_root frouter-openwrt resume "$mac" >&2
reply "The internet is back on for $FR_ARG_DEVICE."
