#!/bin/sh
set -eu
report=$(df -Pk /)
printf '%s\n' "$report" | LC_ALL=C awk '
    function size(kib) { return kib < 1048576 ? sprintf("%.1f MiB", kib / 1024) : sprintf("%.1f GiB", kib / 1048576) }
    # Fields are counted from the right, since a device name may hold spaces.
    NR == 2 { printf "{\"free\":\"%s\",\"total\":\"%s\",\"used_percent\":%d}\n", size($(NF - 2)), size($(NF - 4)), $(NF - 1) + 0 }
'
