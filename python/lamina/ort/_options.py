"""Options and providers. What only tunes ONNX Runtime is accepted; the rest warns or raises."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from . import _errors

CPU_PROVIDER = "CPUExecutionProvider"

# Entries of a session's or a run's configuration that decide only speed, memory or logging.
_TUNING_ENTRIES = (
    "memory.",
    "optimization.disable_specified_optimizers",
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op",
    "session.intra_op",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
    # It asks for exact int8 sums, which Lamina always gives.
    "session.x64quantprecision",
)


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def warn_ignored(what: str) -> None:
    """To be called by the function that the client called."""
    warnings.warn(f"lamina.ort ignores {what}", stacklevel=3)


# With slots, an option that is not listed cannot be set.
@dataclass(slots=True, eq=False)
class _CommonOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def _add_entry(self, key: str, value: str) -> None:
        if not key.startswith(_TUNING_ENTRIES):
            warn_ignored(f"the configuration entry {key}={value}")
        self._entries[key] = value

    def _get_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the configuration has no entry {key}")
        return self._entries[key]


@dataclass(slots=True, eq=False)
class RunOptions(_CommonOptions):
    """`terminate` makes runs raise `Fail`. One that is under way first goes on to its end."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    add_run_config_entry = _CommonOptions._add_entry
    get_run_config_entry = _CommonOptions._get_entry


@dataclass(slots=True, eq=False)
class SessionOptions(_CommonOptions):
    """`intra_op_num_threads` is Lamina's `threads`; 0 means its default."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _sizes: dict[Any, int] = field(default_factory=dict)

    add_session_config_entry = _CommonOptions._add_entry
    get_session_config_entry = _CommonOptions._get_entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Shows in `get_inputs` and `get_outputs`. Other sizes still run."""
        self._sizes[name] = size

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise _errors.NotImplemented(f"Lamina cannot load ONNX Runtime's operators from {path}")

    def add_initializer(self, *arguments: object) -> NoReturn:
        raise _errors.NotImplemented("Lamina takes weights only from the model's own files")

    add_external_initializers = add_initializer
    add_external_initializers_from_files_in_memory = add_initializer


def get_available_providers() -> list[str]:
    """Only what works, since clients pick a GPU by themselves when they see one listed."""
    return [CPU_PROVIDER]


def missing_providers(providers: Iterable[Any] | None) -> list[str]:
    """Of names or (name, options) pairs. The CPU provider's options only tune its allocator."""
    if isinstance(providers, str):
        providers = [providers]
    names = [entry if isinstance(entry, str) else entry[0] for entry in providers or ()]
    return [name for name in names if name not in get_available_providers()]
