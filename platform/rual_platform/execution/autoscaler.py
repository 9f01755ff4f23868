"""Whether a cluster may grow. Ray has no public call for this, so we read its status."""

import json
import re
import time

from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util.placement_group import PlacementGroup

REPORT_TIMEOUT_SECONDS = 8


def has_autoscaler() -> bool:
    """Every cluster runs one, but that of a manually started cluster is read-only."""
    if is_autoscaler_v2():  # if read-only, it marks every request infeasible within seconds
        return True
    for _ in range(REPORT_TIMEOUT_SECONDS):  # a new cluster has no report yet
        report = internal_kv_get_gcs_client().internal_kv_get(
            DEBUG_AUTOSCALING_STATUS.encode(), None
        )
        if (
            node_types := json.loads(report or "{}")
            .get("autoscaler_report", {})
            .get("active_nodes")
        ):
            return not all(re.fullmatch("node_[0-9a-f]+", name) for name in node_types)
        time.sleep(1)
    return False


def is_request_infeasible(group: PlacementGroup) -> bool:
    """Whether the autoscaler reports that it cannot add these nodes. Version 1 never does."""
    if not is_autoscaler_v2():
        return False
    reply = GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status())
    requests = reply.autoscaling_state.infeasible_gang_resource_requests
    return any(group.id.hex() in request.details for request in requests)
