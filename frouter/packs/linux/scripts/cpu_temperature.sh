#!/bin/sh
# shellcheck source=frouter/packs/_common.sh
. "${0%/*}/_common.sh"

sensor=${TEMPERATURE_FILE:-/sys/class/thermal/thermal_zone0/temp}
[ -r "$sensor" ] || fail "no sensor at $sensor; set TEMPERATURE_FILE to another"

celsius=$(awk '{ printf "%.1f", $1 / 1000 }' "$sensor")
reply "The CPU is at $celsius °C."
