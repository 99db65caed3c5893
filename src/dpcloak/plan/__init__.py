"""The typed, immutable description of a request that planners write and engines run. All public."""
