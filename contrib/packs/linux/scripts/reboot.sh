#!/bin/sh
# shellcheck source=contrib/packs/common.sh
. "${0%/*}/_common.sh"

as_root reboot >&2
reply "Rebooting."
