# shellcheck shell=sh
# Print dnsmasq's IPv4 leases: expiry, MAC, address, name ("*" for none), client id.
leases() {
    awk 'NF >= 4 && $3 ~ /^[0-9.]+$/' "${LEASE_FILE:-/tmp/dhcp.leases}"
}

# Print the MAC of the device with this name, address or MAC. A MAC needs no lease, which may have ended.
mac_of() {
    require_name "$1"
    case $1 in
    ??:??:??:??:??:??)
        printf '%s\n' "$1" | tr 'A-F' 'a-f'
        return
        ;;
    esac
    leases | awk -v wanted="$1" '
        BEGIN { wanted = tolower(wanted) }
        tolower($4) == wanted || $3 == wanted { print $2; found = 1; exit }
        END { exit !found }
    ' || fail "no device called $1 holds a DHCP lease; name it by its MAC address"
}
