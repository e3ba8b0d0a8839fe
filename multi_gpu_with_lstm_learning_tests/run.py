"""StatelessCartPole with an LSTM, on two learners."""

from pathlib import Path

import rollmark

with rollmark.suite_script() as script:
    script.train(script.load_experiments(Path(__file__).parent))
