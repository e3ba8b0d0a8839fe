import os

import ray

import rollmark


@ray.remote
def sees_working_folder():
    return os.path.exists("uses_client.py")


ray.init()
rollmark.report_metric("through_client", int(ray.util.client.ray.is_connected()))
rollmark.report_metric("sees_working_folder", int(ray.get(sees_working_folder.remote())))
