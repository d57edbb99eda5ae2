#!/bin/sh
LC_ALL=C date '+{"time":"%H:%M","zone":"%Z","weekday":"%A","date":"%Y-%m-%d"}'
