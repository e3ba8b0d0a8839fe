"""An AWS `credential_process`: prints an hour's credentials for the role that it is given.

AWS's libraries run it again before they end, so a job of any length can still end its clusters.
"""

import json
import os
import sys
import urllib.request

import boto3
from botocore import UNSIGNED
from botocore.config import Config

request = urllib.request.Request(
    os.environ["ACTIONS_ID_TOKEN_REQUEST_URL"] + "&audience=sts.amazonaws.com",
    headers={"Authorization": "Bearer " + os.environ["ACTIONS_ID_TOKEN_REQUEST_TOKEN"]},
)
with urllib.request.urlopen(request, timeout=60) as reply:
    token = json.load(reply)["value"]

# A signed client would ask this script for its credentials.
sts = boto3.client("sts", os.environ["AWS_REGION"], config=Config(signature_version=UNSIGNED))
credentials = sts.assume_role_with_web_identity(
    RoleArn=sys.argv[1], RoleSessionName="GitHubActions", WebIdentityToken=token
)["Credentials"]
print(json.dumps({**credentials, "Version": 1, "Expiration": credentials["Expiration"].isoformat()}))
