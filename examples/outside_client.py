"""A simulator that joins a live run with nothing but replay.proto and the writer's token.

python -m grpc_tools.protoc -Iprotos --python_out=examples replay.proto
PERILUNE_TOKEN=... python examples/outside_client.py HOST:PORT STEPS

It steers a point to the origin. docs/protocol.md has the run that it feeds.
"""

import os
import sys
import time
import uuid
from typing import Any

import grpc
import numpy as np
import replay_pb2 as pb

channel = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])
metadata = [("authorization", f"Bearer {os.environ['PERILUNE_TOKEN']}")]
rng = np.random.default_rng()


def call(method: str, request: Any, reply_type: Any) -> Any:
    send = channel.unary_unary(f"/perilune.Replay/{method}")
    for _ in range(60):  # a repeated call is harmless
        try:
            data = send(request.SerializeToString(), 30, metadata, wait_for_ready=True)
            return reply_type.FromString(data)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise
            time.sleep(0.5)
    raise TimeoutError("the run has no open table")


def act(weights: dict[str, np.ndarray], observation: np.ndarray) -> np.ndarray:
    """The policy's action in [-1, 1], for the head `tanh`."""
    x = (observation - weights["observation.mean"]) * weights["observation.scale"]
    x = x.clip(-weights["observation.clip"], weights["observation.clip"])
    for layer in range(sum(n.startswith("actor.") and n.endswith(".weight") for n in weights)):
        x = np.maximum(x, 0) if layer else x
        x = x @ weights[f"actor.{layer}.weight"] + weights[f"actor.{layer}.bias"][0]
    return np.tanh(x)


schema = call("GetSchema", pb.Nothing(), pb.Schema)
request = pb.InsertRequest(writer=f"outside-{uuid.uuid4()}", credit_wanted=100, wait_seconds=1)
weights, position, age = {}, rng.uniform(-1, 1, 1), 0
while (reply := call("Insert", request, pb.InsertReply)).env_steps < int(sys.argv[2]):
    if reply.HasField("weights"):
        request.version.CopyFrom(reply.weights.version)
        for name, array in reply.weights.arrays.items():
            weights[name] = np.frombuffer(array.data, array.dtype).reshape(array.shape)
    rows = {name: [] for name in schema.columns}
    for _ in range(reply.credit):
        action = rng.uniform(-1, 1, 1)
        if not reply.warming_up:
            action = (act(weights, position) + rng.normal(0, 0.2)).clip(-1, 1)
        moved = position + 0.4 * action
        rows["observation"].append(position)
        rows["action"].append(action)
        rows["reward"].append(-abs(moved[0]))
        rows["discount"].append(schema.gamma)  # 0 if the episode had terminated
        rows["next_observation"].append(moved)
        position, age = (rng.uniform(-1, 1, 1), 0) if age == 9 else (moved, age + 1)
    request.sequence += 1
    for name, column in schema.columns.items():
        data = np.array(rows[name], column.dtype).tobytes()
        shape = [reply.credit, *column.shape]
        request.rows[name].CopyFrom(pb.Array(dtype=column.dtype, shape=shape, data=data))
print(f"the run has {reply.env_steps} steps; the weights were of update {request.version.update}")
