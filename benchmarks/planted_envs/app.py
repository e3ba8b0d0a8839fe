import os

import answers
import routes
import tools
import trades
from common import Seen
from openenv.core.env_server import create_app

kind = {**vars(answers), **vars(routes), **vars(tools), **vars(trades)}[os.environ["PLANTED"]]
app = create_app(kind, kind.action, Seen, max_concurrent_envs=4)
