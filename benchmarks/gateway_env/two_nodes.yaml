head_node: {resources: {CPU: 2}}
worker_nodes:
  - {name: worker, resources: {CPU: 2}, min_nodes: 1, max_nodes: 1}
