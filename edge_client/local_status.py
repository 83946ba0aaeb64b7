"""What `fedids status` shows of an edge on its own box, beyond what goes to its parent."""

from edge_client.baseline.folder import BaselineFolder
from edge_client.baseline.report import BaselineReport
from edge_client.detection import health
from edge_client.detection.site import ModelSite
from shared_models.deployment.data_loss import recent_data_loss
from shared_models.deployment.node_folder import NodeFolder
from shared_models.deployment.status import NodeStatus, read_status


class EdgeStatus(NodeStatus):
    detector_runs: bool
    baseline: BaselineReport | None


def edge_status(folder: NodeFolder) -> EdgeStatus:
    """Read an edge's status. If the edge is not connected, ask its detector's state directly,
    since that runs on its own."""
    site, status = ModelSite(folder.path), read_status(folder)
    if not status.connected:
        detector = health.current_problem(folder.state) if site.followed_logs() else None
        problems = filter(None, [detector, *recent_data_loss(folder.state)])
        status = status.replace(problem="; ".join(problems) or status.problem)
    fitted = BaselineFolder(site.baseline_path).read_intact_baseline()
    return EdgeStatus.model_construct(
        **dict(status),
        detector_runs=health.is_running(folder.state),
        baseline=fitted.report if fitted else None,
    )
