"""Options for XLA on a CPU."""

# It stops at 256-bit vectors unless told otherwise.
WIDE: dict[str, int | str] = {"xla_cpu_prefer_vector_width": 512}
# Where calls have a core each, or their loops are short, splitting those over cores only adds to the time.
ONE_CORE = WIDE | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
