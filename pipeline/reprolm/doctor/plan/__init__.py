"""`reprolm plan`: the memory, disk, time and cost of a run, before anything is fetched."""
