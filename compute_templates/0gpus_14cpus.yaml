# Six small nodes, for the stress test's smoke run, which kills one of them.
region: {{ env["AWS_REGION"] | default("us-west-2") }}

head_node_type:
  name: head
  instance_type: m7i.xlarge

worker_node_types:
  - name: sampler
    instance_type: m7i.large
    min_workers: 5
    max_workers: 5
