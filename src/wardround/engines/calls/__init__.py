"""How sites fetch requests and return replies, on any network that carries a call and its answer.

The sites call, and the coordinator answers. Every call is safe to repeat, so a retry mends a fault.
"""

#: After this long without a message, each end assumes that the other is gone.
SILENCE_SECONDS = 30.0
#: A connected site sends a message at least this often.
BEAT_SECONDS = 2.0
#: Messages are split, so that a cut link loses only one piece and a slow link still shows activity.
PIECE_BYTES = 2**20
MAX_REPLY_BYTES = 4 * 2**30
