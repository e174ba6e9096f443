# From the repository's root:
#   ray job submit --runtime-env cluster/runtime-env.yaml -- python train_node.py --graph ...
# The nodes have raysample installed; only the jobs travel.
working_dir: jobs
excludes: [__pycache__]
env_vars:
  RAY_USAGE_STATS_ENABLED: "0"
