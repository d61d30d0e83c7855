"""A user's job on a cluster of its own: python ray_job.py JOB_AS_JSON. `ray_cluster.running` starts it."""

import json
import sys
from unittest import mock

import ray

import fovea.ray


def main() -> None:
    job = json.loads(sys.argv[1])
    # Even with the dashboard and statistics off, Ray's API server asks the clouds' metadata addresses.
    # The two monitors only cost time.
    unwanted = dict.fromkeys(["start_api_server", "start_monitor", "start_log_monitor"], mock.DEFAULT)
    with mock.patch.multiple(ray._private.node.Node, **unwanted):
        ray.init(
            address="local",
            num_cpus=job["cpus"],
            num_gpus=job["gpus"],
            include_dashboard=False,
            object_store_memory=100 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=job["scratch"],
            _system_config={"enable_worker_prestart": False, "prestart_worker_first_driver": False},
        )
    try:
        pictures = ray.data.from_items(job["records"], override_num_blocks=job["blocks"])
        encoded = fovea.ray.encode(pictures, job["model"], **job["options"])
        encoded.write_parquet(job["output"])
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main()
