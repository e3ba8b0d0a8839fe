"""Small repositories whose tests report what their files say."""

import json

import yaml


def suite(*names, script="sh test.sh", **keys):
    return yaml.safe_dump([{"name": name, "run": {"script": script}, **keys} for name in names or ["t"]])


def reports(**metrics):
    entries = [
        {"perf_metric_name": name, "perf_metric_value": value, "perf_metric_type": "THROUGHPUT"}
        for name, value in metrics.items()
    ]
    return f"echo '{json.dumps({'perf_metrics': entries})}' >$TEST_OUTPUT_JSON\n"


def project(**metrics):
    return {".gitignore": ".rollmark/\n", "release_tests.yaml": suite(), "test.sh": reports(**metrics)}


def verdicts(rows):
    return [(row["test"], row["metric"], row["verdict"]) for row in rows]
