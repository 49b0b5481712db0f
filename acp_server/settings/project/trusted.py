"""Which of a project's folders are still as the user trusted them."""

import shlex

from acp_runtime.workspace.text import fingerprint, well_formed
from acp_server.settings.folders import Folders
from acp_server.settings.project import SETTINGS_FILE, Project
from acp_server.settings.project.offer import Offer
from acp_server.settings.project.records import Record, Records
from acp_server.settings.project.scripts import Digests
from acp_server.settings.sources import SettingsError, Table


def trusted_part(cwd: str, found: dict[str, list[str]], folders: Folders) -> Project:
    records = Records(folders)
    trusted: list[Offer] = []
    ignored: list[str] = []
    denials: list[tuple[Table, str]] = []
    for offer in Offer.all_in(found):
        if objection := objection_to(offer, record := records.get(offer.folder)):
            denials += _standing_denials(offer, record)
            ignored.append(f"{', '.join(offer.files)} in {offer.folder} ({objection})")
        else:
            trusted.append(offer)
    notices = [notice for offer in trusted for notice in offer.mcp_file.notices]
    if ignored:
        notices.append(f"Ignoring {'; '.join(ignored)}. To review and trust: acp-server trust {shlex.quote(cwd)}")
    return Project(
        fingerprint(ascii([*map(record_of, trusted), *denials])) if trusted or denials else "",
        (*denials, *(table for offer in trusted for table in offer.tables())),
        tuple(source for offer in trusted for source in offer.hooks),
        tuple(map(well_formed, notices)),
    )


def record_of(offer: Offer) -> Record:
    return Record(offer.folder, offer.files, offer.scripts.digests)


def objection_to(offer: Offer, record: Record | None) -> str | None:
    """Why the offer is not in effect. No file is parsed until it is known to be the one that was trusted."""
    if record is None:
        return "not trusted"
    try:
        changed = _differing(record.files, offer.files) or _differing(record.scripts, offer.scripts.digests)
    except SettingsError as error:
        return error.message
    return f"{', '.join(changed[:5])} changed since you trusted it" if changed else None


def _standing_denials(offer: Offer, record: Record | None) -> list[tuple[Table, str]]:
    """Those of a settings file that is itself still as it was trusted. A change elsewhere must not lift them."""
    if not (record and SETTINGS_FILE in record.files and record.files[SETTINGS_FILE] == offer.files.get(SETTINGS_FILE)):
        return []
    rules = offer.document(SETTINGS_FILE).get("permissions", {}).get("deny")
    return [({"permissions": {"deny": rules}}, offer.path(SETTINGS_FILE))] if rules else []


def _differing(old: Digests, new: Digests) -> list[str]:
    return sorted({name for name, _ in old.items() ^ new.items()})
