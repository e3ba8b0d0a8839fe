"""Internal: experiments on RLlib and Tune, and how they are judged."""
