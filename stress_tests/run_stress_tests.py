"""IMPALA on four Atari games. Then more and more sessions, while servers, actors and a node are killed."""

from pathlib import Path

import rollmark

HERE = Path(__file__).parent

with rollmark.suite_script() as script:
    atari = script.load_experiments(HERE / "atari_impala.yaml")
    under_fire = script.load_experiments(HERE / "under_fire.yaml")
    with rollmark.ray_driver(nodes=6):
        script.train(atari)
        script.train_under_chaos(under_fire, sessions=(4, 8, 16) if script.smoke_test else (256, 1024, 4096))
