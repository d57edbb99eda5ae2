#!/bin/sh
set -eu
read -r seconds _ </proc/uptime
read -r load _ </proc/loadavg
minutes=$((${seconds%.*} / 60))

count() { if [ "$1" = 1 ]; then echo "1 $2"; else echo "$1 $2s"; fi; }

if [ "$minutes" -ge 1440 ]; then
    up="$(count $((minutes / 1440)) day) and $(count $((minutes / 60 % 24)) hour)"
elif [ "$minutes" -ge 60 ]; then
    up="$(count $((minutes / 60)) hour) and $(count $((minutes % 60)) minute)"
else
    up=$(count "$minutes" minute)
fi
printf '{"up":"%s","load":"%s"}\n' "$up" "$load"
