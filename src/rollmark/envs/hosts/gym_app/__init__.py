"""Internal: `gym:ID`, any Gymnasium env as an OpenEnv app."""
