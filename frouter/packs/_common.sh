# shellcheck shell=sh
# Sourced by every pack's scripts, as scripts/_common.sh.
set -eu
export LC_ALL=C

# Print {"reply": TEXT}, whatever the text holds.
reply() {
    printf '%s\n' "$1" | tr -d '\001-\011\013-\037' | sed 's/[\\"]/\\&/g' |
        awk 'BEGIN { printf "{\"reply\":\"" } { printf "%s%s", (NR > 1 ? "\\n" : ""), $0 } END { print "\"}" }'
}

fail() {
    printf '%s\n' "$1" >&2
    exit 1
}

# Refuse what a command could take for an option, a path or a pattern.
require_name() {
    case $1 in
    '' | [!A-Za-z0-9]* | *[!A-Za-z0-9@.:_-]*) fail "not a valid name: $1" ;;
    esac
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi
}
