"""Internal: `RolloutPool`, whose actors stay warm between calls."""
