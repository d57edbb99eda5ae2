#!/bin/sh
# shellcheck source=contrib/packs/common.sh
. "${0%/*}/_common.sh"

as_root frouter-openwrt "guest-$FR_ARG_STATE" >&2
reply "Guest Wi-Fi is $FR_ARG_STATE."
