"""PUCT search (Silver et al. 2017) in many trees at once, whose new leaves form one batch."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from perilune_core.arrays import Array
from perilune_core.games import Game, Position

# From planes to the moves' logits [B, moves], and the values [B] for the player to move.
Network = Callable[[Array], tuple[Array, Array]]
_REMEMBERED_BYTES = 32 * 2**20


class Remembering:
    """A network that is asked once about each position. Games and lines of play share many."""

    def __init__(self, network: Network) -> None:
        self._network, self._known = network, dict[bytes, bytes]()

    def __call__(self, planes: Array) -> tuple[Array, Array]:
        if len(self._known) * planes[0].nbytes > _REMEMBERED_BYTES:
            self._known.clear()
        known, keys = self._known, _rows(planes)
        if new := {key: index for index, key in enumerate(keys) if key not in known}:
            outputs = np.column_stack(self._network(planes[list(new.values())]))
            known.update(zip(new, _rows(outputs.astype(np.float32, copy=False)), strict=True))
        joined = b"".join(map(known.__getitem__, keys))
        outputs = np.frombuffer(joined, np.float32).reshape(len(keys), -1)
        return outputs[:, :-1], outputs[:, -1]


def _rows(array: Array) -> list[bytes]:
    return array.reshape(len(array), -1).view(f"V{array[0].nbytes}")[:, 0].tolist()


class Forest:
    """Nodes are rows of arrays. A row's slots are its legal moves, padded to the widest row.

    Node 0 stands for a child that has not been made yet.
    """

    _EDGES = ("move", "child", "prior", "visits", "mean")
    _NODES = ("turn", "value", "count")

    def __init__(self, game: Game, network: Network, exploration: float) -> None:
        self.game, self.network, self._exploration = game, network, exploration
        self.move, self.child = np.zeros((2, 1, 1), np.int32)
        self.prior, self.visits = np.zeros((2, 1, 1))
        self.mean = np.zeros((1, 1))  # for the node's mover; before a visit, the node's own value
        self.turn, self.count = np.zeros((2, 1))
        self.value = np.zeros(1)  # for the first player
        self.positions = [game.start()]
        self._free: list[int] = []
        self.simulations = 0

    def plant(self, positions: Sequence[Position]) -> Array:
        """A new node for each."""
        legal = [position.state.legal_actions() for position in positions]
        widths = np.fromiter(map(len, legal), int, len(legal))
        nodes = self._allocate(len(positions), widths.max())
        for node, position in zip(nodes.tolist(), positions, strict=True):
            self.positions[node] = position
        self.turn[nodes] = turn = np.array([position.turn for position in positions])
        self.child[nodes], self.visits[nodes], self.count[nodes] = 0, 0, 1
        over = turn == 0
        self.value[nodes[over]] = [self.game.outcome(p) for p in positions if not p.turn]
        if not over.all():
            used = np.arange(self.move.shape[1]) < widths[~over, None]
            moves = np.zeros(used.shape, np.int32)
            moves[used] = np.fromiter(chain.from_iterable(legal), np.int32)
            logits, values = self.network(self.game.planes([p for p in positions if p.turn]))
            logits = np.where(used, np.take_along_axis(logits, moves, 1).astype(float), -np.inf)
            weights = np.exp(logits - logits.max(1, keepdims=True))
            live = nodes[~over]
            self.move[live], self.prior[live] = moves, weights / weights.sum(1, keepdims=True)
            self.mean[live] = np.where(used, values[:, None], -np.inf)
            self.value[live] = values * turn[~over]
        return nodes

    def simulate(self, roots: Array) -> None:
        """One simulation from each root: down to a leaf, and its value back up."""
        trees, nodes, path = np.arange(len(roots)), roots, []
        parents, last_slots = np.empty((2, len(roots)), int)
        while len(nodes):
            urge = self._exploration * np.sqrt(self.count[nodes, None])
            scores = self.mean[nodes] + urge * self.prior[nodes] / (1 + self.visits[nodes])
            slots = scores.argmax(1)
            path.append((trees, nodes, slots))
            parents[trees], last_slots[trees] = nodes, slots
            children = self.child[nodes, slots]
            going = self.turn[children] != 0
            trees, nodes = trees[going], children[going]
        leaves = self.children(parents, last_slots)
        trees, nodes, slots = map(np.concatenate, zip(*path, strict=True))
        # By whose turn it is, and not by depth: in some games a player moves twice in a row.
        gains = self.value[leaves[trees]] * self.turn[nodes]
        self.count[nodes] += 1
        self.visits[nodes, slots] += 1
        self.mean[nodes, slots] += (gains - self.mean[nodes, slots]) / self.visits[nodes, slots]
        self.simulations += len(roots)

    def children(self, nodes: Array, slots: Array) -> Array:
        """Makes those that are missing."""
        missing = self.child[nodes, slots] == 0
        if missing.any():
            edges = nodes[missing], slots[missing]
            steps = zip(edges[0].tolist(), self.move[edges].tolist(), strict=True)
            made = self.plant([self.game.after(self.positions[n], move) for n, move in steps])
            self.child[edges] = made
        return self.child[nodes, slots]

    def add_noise(
        self, roots: Array, share: float, spread: float, rng: np.random.Generator
    ) -> None:
        """Dirichlet noise on the legal moves, among which `spread` is divided as their α."""
        legal = self.mean[roots] > -np.inf
        noise = rng.gamma(legal * spread / legal.sum(1, keepdims=True)) + 1e-300 * legal
        self.prior[roots] += share * (noise / noise.sum(1, keepdims=True) - self.prior[roots])

    def choose(self, roots: Array, temperatures: Array, rng: np.random.Generator) -> Array:
        """Slots in proportion to visits^(1 / temperature). At 0, ties go to the higher value."""
        visits = self.visits[roots]
        scores = np.log(visits, where=visits > 0, out=np.full(visits.shape, -np.inf))
        scores += temperatures[:, None] * rng.gumbel(size=visits.shape)
        return (scores + 1e-9 * self.mean[roots]).argmax(1)

    def policies(self, roots: Array) -> Array:
        """Each move's share of the visits, [roots, moves]."""
        visits, shares = self.visits[roots], np.zeros((len(roots), self.game.move_count))
        rows, slots = visits.nonzero()
        shares[rows, self.move[roots[rows], slots]] = visits[rows, slots]
        return shares / shares.sum(1, keepdims=True)

    def keep_only(self, roots: Array) -> None:
        """Free every node that is not under one of these."""
        kept = np.arange(len(self.turn)) == 0
        while len(roots):
            kept[roots] = True
            roots = (children := self.child[roots])[children > 0]
        self._free = np.flatnonzero(~kept).tolist()

    def _allocate(self, count: int, width: int) -> Array:
        size, slots = self.move.shape
        rows = max(count, size // 2) if count > len(self._free) else 0
        if rows or width > slots:
            for name in self._EDGES:
                padding = (0, rows), (0, max(0, width - slots))
                fill = -np.inf if name == "mean" else 0
                setattr(self, name, np.pad(getattr(self, name), padding, constant_values=fill))
            for name in self._NODES:
                setattr(self, name, np.pad(getattr(self, name), (0, rows)))
            self.positions += self.positions[:1] * rows
            self._free += range(size, size + rows)
        nodes = np.array(self._free[-count:])
        del self._free[-count:]
        return nodes
