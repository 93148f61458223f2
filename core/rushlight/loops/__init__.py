"""The loop IR: lowering graphs to it, fusing them into sweeps, and planning its launches."""
