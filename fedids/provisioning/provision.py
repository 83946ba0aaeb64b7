"""Updates the nodes' folders to match `federation.yaml`, and writes only the files that differ."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from fedids.provisioning.authority import Authority
from fedids.provisioning.federation_file import AUTHORITY, CLOUD, Federation
from fedids.provisioning.node_files import Files, NodeFiles
from shared_models.deployment.identity import Role
from shared_models.deployment.node_folder import KEY_FILE
from shared_models.model.folder import STATE_FOLDER
from shared_models.util.addresses import split_address
from shared_models.util.atomic import write_atomically
from shared_models.util.errors import InputError


@dataclass(frozen=True)
class Change:
    """What provisioning did to one node's folder."""

    node: str
    action: str
    """`added`, `re-keyed`, `renewed`, `updated`, `revoked`, or `unchanged`."""
    has_key: bool = True
    """False if the folder had been deleted here, so that only the box has the node's key."""


def provision_folders(
    federation: Federation, out: Path, *, renew: Collection[str] = (), rekey: Collection[str] = ()
) -> list[Change]:
    """Create or update the CA and every node's folder under ``out``, and say what changed."""
    roles = _roles(federation)
    if unknown := {*renew, *rekey} - roles.keys():
        raise InputError(f"the federation has no node named {min(unknown)!r}")
    authority = _open_authority(out, roles)
    days = federation.certificate_days
    issued = {
        name: authority.certify(name, role, days, renew=name in renew, rekey=name in rekey)
        for name, role in roles.items()
    }
    superlinks = {
        name: authority.certify_superlink(
            name, split_address(gateway.address)[0], rekey=issued[name].key is not None
        )
        for name, gateway in federation.gateways.items()
        if gateway.runtime == "flower"
    }
    changes = []
    for name in sorted(authority.names() - roles.keys()):
        authority.revoke(name, out / name)
        changes.append(Change(name, "revoked"))
    folders = NodeFiles(federation, authority.certificate, issued, superlinks).by_node()
    for name, files in folders.items():
        written = _write_changed_files(out / name, files)
        authority.record(issued[name])
        if name in superlinks:
            authority.record(superlinks[name])
        action = issued[name].action or ("updated" if written else "unchanged")
        changes.append(Change(name, action, has_key=(out / name / KEY_FILE).exists()))
    return changes


def _roles(federation: Federation) -> dict[str, Role]:
    roles: dict[str, Role] = {CLOUD: "cloud"}
    for name, gateway in federation.gateways.items():
        roles[name] = "gateway"
        roles |= dict.fromkeys(gateway.edges, "edge")
    return roles


def _open_authority(out: Path, names: Collection[str]) -> Authority:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file, not a folder")
    if not (out / AUTHORITY).is_dir() and (taken := [n for n in names if (out / n).exists()]):
        raise InputError(
            f"{out / taken[0]} exists, but {out / AUTHORITY} does not: a new CA would lock the old"
            " nodes out. Restore that folder, or choose another --out"
        )
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Authority(out / AUTHORITY)


def _write_changed_files(folder: Path, files: Files) -> bool:
    """Write the files that differ from those in the folder, and return whether any did."""
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / STATE_FOLDER).mkdir(mode=0o700, exist_ok=True)
    written = False
    for name, content in files.items():
        path = folder / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content, private=path.suffix == ".key")
            written = True
    return written
