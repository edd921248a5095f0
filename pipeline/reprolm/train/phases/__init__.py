"""What differs between the phases: their settings, jobs and objectives."""
