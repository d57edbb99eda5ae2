#!/bin/sh
# shellcheck source=frouter/packs/_common.sh
. "${0%/*}/_common.sh"

name=$FR_ARG_NAME
require_name "$name"

status=0
if command -v systemctl >/dev/null; then
    systemctl status "${name%.service}.service" >/dev/null || status=$?
else
    service "$name" status >/dev/null || status=$?
fi
case $status in
0) reply "$name is running." ;;
3) reply "$name is not running." ;;
*) fail "cannot tell whether $name is running (status $status)" ;;
esac
