#!/bin/sh
# shellcheck source=frouter/packs/_common.sh
. "${0%/*}/_common.sh"

as_root frouter-openwrt "guest-$FR_ARG_STATE" >&2
reply "Guest Wi-Fi is $FR_ARG_STATE."
