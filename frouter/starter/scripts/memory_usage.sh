#!/bin/sh
LC_ALL=C awk '
    function size(kib) { return kib < 1048576 ? sprintf("%.0f MiB", kib / 1024) : sprintf("%.1f GiB", kib / 1048576) }
    $1 == "MemTotal:" { total = $2 }
    $1 == "MemAvailable:" { free = $2 } # Unlike MemFree, it counts the caches that the kernel would give up.
    END { printf "{\"free\":\"%s\",\"total\":\"%s\",\"used_percent\":%.0f}\n", size(free), size(total), 100 - 100 * free / total }
' /proc/meminfo
