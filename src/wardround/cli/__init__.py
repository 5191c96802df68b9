import os

# Before PyTorch loads. By default its idle threads spin for so long that training slows tenfold
# when anything else needs a core.
os.environ.setdefault("GOMP_SPINCOUNT", "20000")
