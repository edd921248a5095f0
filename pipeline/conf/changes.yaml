# What releases have withdrawn or corrected, oldest first, for `reprolm upgrade`. Only append.
#   {key: KEY, old: VALUE, why: TEXT}   KEY has a new default. Older runs had, or implied, VALUE.
#   {stage: NAME, why: TEXT}            What older code made in this stage is wrong.
changes: []
