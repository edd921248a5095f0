"""Where work runs: devices, ranks, multi-node launch and pools of workers."""
