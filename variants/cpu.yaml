# No GPU toolkit. The lowest rank, so any GPU build that the machine allows wins over it.
variant_rank:
  - "0"
