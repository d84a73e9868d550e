"""Whole datasets: loading by name or layout, downloading, preparing, packing and inspecting."""
