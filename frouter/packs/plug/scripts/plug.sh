#!/bin/sh
# shellcheck source=frouter/packs/_common.sh
. "${0%/*}/_common.sh"

[ -n "${PLUG_URL-}" ] || fail "set PLUG_URL to the plug's address, such as http://192.168.1.50"

case $FR_ARG_ACTION in
on | off) command="Power%20$FR_ARG_ACTION" ;;
status) command=Power ;;
*) fail "action must be on, off or status" ;;
esac

# These options are common to GNU wget, BusyBox and OpenWrt's uclient-fetch.
answer=$(wget -q -O - "${PLUG_URL%/}/cm?cmnd=$command") || fail "the plug does not answer"

# The reply gives the state that the plug reports, not the one asked for.
case $answer in
*'"POWER":"ON"'*) reply "The plug is on." ;;
*'"POWER":"OFF"'*) reply "The plug is off." ;;
*) fail "unexpected answer from the plug: $answer" ;;
esac
