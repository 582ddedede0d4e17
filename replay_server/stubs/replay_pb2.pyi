from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Nothing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Array(_message.Message):
    __slots__ = ("dtype", "shape", "data")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Schema(_message.Message):
    __slots__ = ("columns", "gamma", "reward_clip")
    class Column(_message.Message):
        __slots__ = ("dtype", "shape", "choices", "bound", "new_planes")
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        CHOICES_FIELD_NUMBER: _ClassVar[int]
        BOUND_FIELD_NUMBER: _ClassVar[int]
        NEW_PLANES_FIELD_NUMBER: _ClassVar[int]
        dtype: str
        shape: _containers.RepeatedScalarFieldContainer[int]
        choices: int
        bound: float
        new_planes: int
        def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., choices: _Optional[int] = ..., bound: _Optional[float] = ..., new_planes: _Optional[int] = ...) -> None: ...
    class ColumnsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Schema.Column
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Schema.Column, _Mapping]] = ...) -> None: ...
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    REWARD_CLIP_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.MessageMap[str, Schema.Column]
    gamma: float
    reward_clip: float
    def __init__(self, columns: _Optional[_Mapping[str, Schema.Column]] = ..., gamma: _Optional[float] = ..., reward_clip: _Optional[float] = ...) -> None: ...

class Version(_message.Message):
    __slots__ = ("incarnation", "update")
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    incarnation: int
    update: int
    def __init__(self, incarnation: _Optional[int] = ..., update: _Optional[int] = ...) -> None: ...

class Weights(_message.Message):
    __slots__ = ("version", "head", "arrays")
    class ArraysEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    ARRAYS_FIELD_NUMBER: _ClassVar[int]
    version: Version
    head: str
    arrays: _containers.MessageMap[str, Array]
    def __init__(self, version: _Optional[_Union[Version, _Mapping]] = ..., head: _Optional[str] = ..., arrays: _Optional[_Mapping[str, Array]] = ...) -> None: ...

class InsertRequest(_message.Message):
    __slots__ = ("writer", "sequence", "rows", "env_steps", "credit_wanted", "version", "wait_seconds")
    class RowsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    WRITER_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    ENV_STEPS_FIELD_NUMBER: _ClassVar[int]
    CREDIT_WANTED_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    writer: str
    sequence: int
    rows: _containers.MessageMap[str, Array]
    env_steps: int
    credit_wanted: int
    version: Version
    wait_seconds: float
    def __init__(self, writer: _Optional[str] = ..., sequence: _Optional[int] = ..., rows: _Optional[_Mapping[str, Array]] = ..., env_steps: _Optional[int] = ..., credit_wanted: _Optional[int] = ..., version: _Optional[_Union[Version, _Mapping]] = ..., wait_seconds: _Optional[float] = ...) -> None: ...

class InsertReply(_message.Message):
    __slots__ = ("credit", "warming_up", "env_steps", "weights")
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    WARMING_UP_FIELD_NUMBER: _ClassVar[int]
    ENV_STEPS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    credit: int
    warming_up: bool
    env_steps: int
    weights: Weights
    def __init__(self, credit: _Optional[int] = ..., warming_up: bool = ..., env_steps: _Optional[int] = ..., weights: _Optional[_Union[Weights, _Mapping]] = ...) -> None: ...

class Priorities(_message.Message):
    __slots__ = ("ids", "values")
    IDS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    ids: Array
    values: Array
    def __init__(self, ids: _Optional[_Union[Array, _Mapping]] = ..., values: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...

class SampleRequest(_message.Message):
    __slots__ = ("incarnation", "batches", "batch_size", "first_update", "until_steps", "importance_exponent", "priorities", "wait_seconds", "weights")
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    FIRST_UPDATE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_STEPS_FIELD_NUMBER: _ClassVar[int]
    IMPORTANCE_EXPONENT_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    incarnation: int
    batches: int
    batch_size: int
    first_update: int
    until_steps: int
    importance_exponent: float
    priorities: Priorities
    wait_seconds: float
    weights: Weights
    def __init__(self, incarnation: _Optional[int] = ..., batches: _Optional[int] = ..., batch_size: _Optional[int] = ..., first_update: _Optional[int] = ..., until_steps: _Optional[int] = ..., importance_exponent: _Optional[float] = ..., priorities: _Optional[_Union[Priorities, _Mapping]] = ..., wait_seconds: _Optional[float] = ..., weights: _Optional[_Union[Weights, _Mapping]] = ...) -> None: ...

class SampleReply(_message.Message):
    __slots__ = ("batches", "rows", "env_steps", "version")
    class RowsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    ENV_STEPS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    batches: int
    rows: _containers.MessageMap[str, Array]
    env_steps: int
    version: Version
    def __init__(self, batches: _Optional[int] = ..., rows: _Optional[_Mapping[str, Array]] = ..., env_steps: _Optional[int] = ..., version: _Optional[_Union[Version, _Mapping]] = ...) -> None: ...

class TableId(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("total_steps", "warmup_steps", "updates_per_step", "max_policy_lag", "credit_seconds", "queue", "round_size", "max_round_lag", "work_is_steps", "paced")
    TOTAL_STEPS_FIELD_NUMBER: _ClassVar[int]
    WARMUP_STEPS_FIELD_NUMBER: _ClassVar[int]
    UPDATES_PER_STEP_FIELD_NUMBER: _ClassVar[int]
    MAX_POLICY_LAG_FIELD_NUMBER: _ClassVar[int]
    CREDIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    ROUND_SIZE_FIELD_NUMBER: _ClassVar[int]
    MAX_ROUND_LAG_FIELD_NUMBER: _ClassVar[int]
    WORK_IS_STEPS_FIELD_NUMBER: _ClassVar[int]
    PACED_FIELD_NUMBER: _ClassVar[int]
    total_steps: int
    warmup_steps: int
    updates_per_step: float
    max_policy_lag: int
    credit_seconds: float
    queue: bool
    round_size: int
    max_round_lag: int
    work_is_steps: bool
    paced: bool
    def __init__(self, total_steps: _Optional[int] = ..., warmup_steps: _Optional[int] = ..., updates_per_step: _Optional[float] = ..., max_policy_lag: _Optional[int] = ..., credit_seconds: _Optional[float] = ..., queue: bool = ..., round_size: _Optional[int] = ..., max_round_lag: _Optional[int] = ..., work_is_steps: bool = ..., paced: bool = ...) -> None: ...

class TableState(_message.Message):
    __slots__ = ("first_id", "end_id", "env_steps", "updates", "anchor_steps", "anchor_updates", "max_priority", "random_state", "sequences")
    class SequencesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    FIRST_ID_FIELD_NUMBER: _ClassVar[int]
    END_ID_FIELD_NUMBER: _ClassVar[int]
    ENV_STEPS_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    ANCHOR_STEPS_FIELD_NUMBER: _ClassVar[int]
    ANCHOR_UPDATES_FIELD_NUMBER: _ClassVar[int]
    MAX_PRIORITY_FIELD_NUMBER: _ClassVar[int]
    RANDOM_STATE_FIELD_NUMBER: _ClassVar[int]
    SEQUENCES_FIELD_NUMBER: _ClassVar[int]
    first_id: int
    end_id: int
    env_steps: int
    updates: int
    anchor_steps: int
    anchor_updates: int
    max_priority: float
    random_state: str
    sequences: _containers.ScalarMap[str, int]
    def __init__(self, first_id: _Optional[int] = ..., end_id: _Optional[int] = ..., env_steps: _Optional[int] = ..., updates: _Optional[int] = ..., anchor_steps: _Optional[int] = ..., anchor_updates: _Optional[int] = ..., max_priority: _Optional[float] = ..., random_state: _Optional[str] = ..., sequences: _Optional[_Mapping[str, int]] = ...) -> None: ...

class CreateTableRequest(_message.Message):
    __slots__ = ("id", "schema", "capacity", "priority_exponent", "seed", "limits", "state")
    ID_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_EXPONENT_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    id: str
    schema: Schema
    capacity: int
    priority_exponent: float
    seed: int
    limits: Limits
    state: TableState
    def __init__(self, id: _Optional[str] = ..., schema: _Optional[_Union[Schema, _Mapping]] = ..., capacity: _Optional[int] = ..., priority_exponent: _Optional[float] = ..., seed: _Optional[int] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., state: _Optional[_Union[TableState, _Mapping]] = ...) -> None: ...

class Stats(_message.Message):
    __slots__ = ("open", "capacity", "rows", "end_id", "env_steps", "updates", "policy_lag", "max_policy_lag", "timings")
    class Timing(_message.Message):
        __slots__ = ("calls", "seconds")
        CALLS_FIELD_NUMBER: _ClassVar[int]
        SECONDS_FIELD_NUMBER: _ClassVar[int]
        calls: int
        seconds: float
        def __init__(self, calls: _Optional[int] = ..., seconds: _Optional[float] = ...) -> None: ...
    class TimingsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Stats.Timing
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Stats.Timing, _Mapping]] = ...) -> None: ...
    OPEN_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    END_ID_FIELD_NUMBER: _ClassVar[int]
    ENV_STEPS_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    POLICY_LAG_FIELD_NUMBER: _ClassVar[int]
    MAX_POLICY_LAG_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    open: bool
    capacity: int
    rows: int
    end_id: int
    env_steps: int
    updates: int
    policy_lag: int
    max_policy_lag: int
    timings: _containers.MessageMap[str, Stats.Timing]
    def __init__(self, open: bool = ..., capacity: _Optional[int] = ..., rows: _Optional[int] = ..., end_id: _Optional[int] = ..., env_steps: _Optional[int] = ..., updates: _Optional[int] = ..., policy_lag: _Optional[int] = ..., max_policy_lag: _Optional[int] = ..., timings: _Optional[_Mapping[str, Stats.Timing]] = ...) -> None: ...

class ReadRowsRequest(_message.Message):
    __slots__ = ("first_id", "end_id", "priorities_instead")
    FIRST_ID_FIELD_NUMBER: _ClassVar[int]
    END_ID_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_INSTEAD_FIELD_NUMBER: _ClassVar[int]
    first_id: int
    end_id: int
    priorities_instead: bool
    def __init__(self, first_id: _Optional[int] = ..., end_id: _Optional[int] = ..., priorities_instead: bool = ...) -> None: ...

class Rows(_message.Message):
    __slots__ = ("first_id", "rows", "priorities")
    class RowsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    FIRST_ID_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    first_id: int
    rows: _containers.MessageMap[str, Array]
    priorities: Priorities
    def __init__(self, first_id: _Optional[int] = ..., rows: _Optional[_Mapping[str, Array]] = ..., priorities: _Optional[_Union[Priorities, _Mapping]] = ...) -> None: ...
