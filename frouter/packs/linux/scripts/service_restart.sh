#!/bin/sh
# shellcheck source=frouter/packs/_common.sh
. "${0%/*}/_common.sh"

name=$FR_ARG_NAME
require_name "$name"

if command -v systemctl >/dev/null; then
    as_root systemctl restart "${name%.service}.service" >&2
else
    as_root service "$name" restart >&2
fi
reply "Restarted $name."
