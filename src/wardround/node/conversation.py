"""One association with a caller: who it is, what it sends, and how it ends."""

import threading
from dataclasses import dataclass, field
from typing import cast

from pydicom import Dataset, uid
from pynetdicom import AllStoragePresentationContexts, build_context, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu_primitives import A_RELEASE

from wardround.node import limits
from wardround.node.folder import Folder
from wardround.node.inbox import Inbox
from wardround.node.journal import Journal
from wardround.node.ledger import DISK_ERRORS
from wardround.node.scans import OUT_OF_RESOURCES, RefusalError, Scan, Wanted, read_scan
from wardround.node.settings import Caller, Settings
from wardround.node.spool import Spool, spool_objects

_VERIFICATION = "1.2.840.10008.1.1"
# All are accepted, so that a router that forwards whole studies does not try some for ever.
_SOP_CLASSES = {
    _VERIFICATION,
    *(context.abstract_syntax for context in AllStoragePresentationContexts),
    # The retired ultrasound classes, which old scanners still send.
    "1.2.840.10008.5.1.4.1.1.3",
    "1.2.840.10008.5.1.4.1.1.6",
}
# By preference. Deflate is left out, since even its header can unpack to any size.
_TRANSFER_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.RLELossless,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    *uid.MPEGTransferSyntaxes,
)
# The result, source and reason of a rejection (PS3.8, 9.3.4).
_UNKNOWN_CALLER, _WRONG_TITLE, _TRY_LATER = (1, 1, 3), (1, 1, 7), (2, 3, 2)


@dataclass
class Desk:
    """What all conversations share."""

    settings: Settings
    wanted: Wanted
    folder: Folder
    inbox: Inbox
    journal: Journal
    places: threading.Semaphore = field(
        default_factory=lambda: threading.Semaphore(limits.ASSOCIATIONS)
    )
    #: For a caller that opens an association for each slice, the series that it is sending.
    slice_by_slice: dict[Caller, str] = field(default_factory=dict)


class Conversation:
    def __init__(self, association: Association, address: str, desk: Desk) -> None:
        self._association, self._desk, self._caller = association, desk, Caller("", address)
        self._spools = spool_objects(association, desk.folder)
        self._has_place = False
        self._objects = 0
        #: For each series, the count of objects at its first slice and at its last.
        self._series: dict[str, tuple[int, int]] = {}
        self._refused_slices: set[str] = set()
        self._said: set[str] = set()

    def run(self) -> None:
        association = self._association
        association.bind(evt.EVT_REQUESTED, self._admit)
        association.bind(evt.EVT_C_ECHO, self._echo)
        association.bind(evt.EVT_C_STORE, self._store)
        # This comes before the answer, so a release that the caller has seen is on disk.
        association.bind(evt.EVT_ACSE_RECV, self._note_release)
        try:
            association.start()
            association.join()
        finally:
            self._end(released=False)

    def _admit(self, event: evt.Event) -> None:
        """Until this offers them, no storage class is accepted, so a failure here admits none."""
        request, settings = event.assoc.requestor.primitive, self._desk.settings
        assert request
        self._caller = caller = self._caller._replace(title=request.calling_ae_title.strip())
        if not settings.allows(caller.address, caller.title):
            self._reject(_UNKNOWN_CALLER, "it is not in --allow")
        elif (called := request.called_ae_title.strip()) != settings.title:
            self._reject(_WRONG_TITLE, f"it called {called}, and this node is {settings.title}")
        elif not self._desk.places.acquire(blocking=False):
            self._reject(_TRY_LATER, f"{limits.ASSOCIATIONS} associations are open")
        else:
            self._has_place = True
            asked = {one.abstract_syntax for one in request.presentation_context_definition_list}
            # pynetdicom would copy a list of all classes for each association, which is slow.
            event.assoc.acceptor.supported_contexts = [
                build_context(str(kind), list(_TRANSFER_SYNTAXES)) for kind in asked & _SOP_CLASSES
            ]

    def _reject(self, codes: tuple[int, int, int], reason: str) -> None:
        self._association.acse.send_reject(*codes)
        self._desk.journal.warn(f"Refused {self._name}: {reason}.")
        self._association.kill()  # which waits until the rejection has been sent

    def _echo(self, event: evt.Event) -> int:
        self._spools.pop(0).discard()
        return 0

    def _store(self, event: evt.Event) -> Dataset:
        answer, spool = Dataset(), self._spools[0]
        instance = str(cast(C_STORE, event.request).AffectedSOPInstanceUID)
        self._objects += 1
        if event.context.abstract_syntax == uid.CTImageStorage:
            self._refused_slices.add(instance)
        try:
            self._keep(spool)
        except RefusalError as refusal:
            answer.Status, answer.ErrorComment = refusal.status, str(refusal)
            self._say_once(f"Refused an object from {self._name}. {refusal}.")
        else:
            answer.Status = 0
            self._refused_slices.discard(instance)
        finally:
            self._spools.pop(0).discard()
        return answer

    def _keep(self, spool: Spool) -> None:
        try:
            spool.finish()
            scan = read_scan(spool.path, self._desk.wanted)
            if scan.unwanted:
                self._desk.inbox.pass_over(scan)
                self._say_once(f"Passed over an object from {self._name}: {scan.unwanted}.")
                return
            self._note_slice(scan)
            if not self._desk.inbox.add(scan, spool.path):
                self._say_once(f"{self._name} repeated a scan that has had its result.")
        except DISK_ERRORS as error:
            raise RefusalError(OUT_OF_RESOURCES, "The node's disk is full or failing") from error

    def _note_slice(self, scan: Scan) -> None:
        if scan.facts:
            if scan.job not in self._series:
                self._desk.inbox.begin_transfer(scan.job)
            first, _ = self._series.get(scan.job, (self._objects, 0))
            self._series[scan.job] = first, self._objects

    def _note_release(self, event: evt.Event) -> None:
        if isinstance(event.primitive, A_RELEASE):  # type: ignore[attr-defined]
            self._end(released=True)

    def _end(self, *, released: bool) -> None:
        if self._has_place:
            self._has_place = False
            self._desk.places.release()
            self._desk.inbox.end_transfers(self._series.keys(), self._broken_series(released))
        while self._spools:
            self._spools.pop().discard()

    def _broken_series(self, released: bool) -> list[str]:
        """Return the series that may lack slices, as this association failed to bring them."""
        series, slice_by_slice = self._series, self._desk.slice_by_slice
        lost_object = bool(self._refused_slices) or any(spool.size for spool in self._spools)
        if not series:
            earlier = slice_by_slice.get(self._caller)
            return [earlier] if earlier and lost_object else []
        latest = max(series, key=lambda key: series[key][1])
        slice_by_slice[self._caller] = latest if self._objects == 1 else ""
        if self._refused_slices:
            return list(series)
        # A series that ended before the latest one began was not what the break cut off.
        return [
            key for key, (_, last) in series.items() if not released and last >= series[latest][0]
        ]

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._desk.journal.warn(text)

    @property
    def _name(self) -> str:
        return "@".join(self._caller)
