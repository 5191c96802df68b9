"""The node's limits, which docs/listen.md states."""

OBJECT_BYTES = 1024 * 2**20
#: What the node needs to know of a scan must lie within its first bytes.
HEADER_BYTES = 16 * 2**20
#: The largest network packet (PDU) that is offered, and that is accepted.
PACKET_BYTES = 2**20
#: Of all frames of one object.
DECODED_PIXELS = 1_000_000_000
FRAMES = 5000
SLICES = 2048

ASSOCIATIONS = 16
#: Connections past `ASSOCIATIONS` are told to try later. Past this, they are just closed.
CONNECTIONS = 64
IDLE_SECONDS = 120
#: Images and series that wait for their result.
QUEUE = 10_000
#: Scans are refused once they would leave less room for results: this, or a tenth of a small disk.
RESERVE_BYTES = 2 * 2**30

ANSWER_SECONDS = 30 * 60
#: A scan is given up once the model's process has died on it this often.
CRASHES = 3
#: The same, if the whole node died. That is seldom the scan's fault.
STARTS = 25
#: A series that is still not whole is given up after this long without a slice.
INCOMPLETE_DAYS = 7
