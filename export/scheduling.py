"""The order of a graph's nodes, which decides a device's peak memory."""

from collections.abc import Mapping, Sequence

from torch import fx

_VIEWS = ("alias", "detach", "permute", "view", "_unsafe_view", "squeeze", "unsqueeze")


def operator_name(node: fx.Node) -> str:
    return getattr(node.target, "__name__", str(node.target)).partition(".")[0]


def _readers(node: fx.Node) -> list[fx.Node]:
    return [each for user in node.users for each in (_readers(user) if operator_name(user) in _VIEWS else [user])]


def in_order_of_need(results: Sequence[fx.Node], overwrites: Mapping[fx.Node, fx.Node]) -> list[fx.Node]:
    """Each node as late as it can be, but each tensor's gradient is used up in the order that it appears.

    A result that `overwrites` an input comes after everything that reads that input.
    """
    position = {node: index for index, node in enumerate(results[0].graph.nodes)}

    def appearance(node: fx.Node) -> int:
        return max(map(position.__getitem__, node.all_input_nodes)) if node in overwrites else position[node]

    order, seen = [], set()
    stack = [(node, False) for node in sorted(results, key=appearance, reverse=True)]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            needs = node.all_input_nodes + (_readers(overwrites[node]) if node in overwrites else [])
            needs.sort(key=position.__getitem__, reverse=node in results)
            stack += [(node, True), *((each, False) for each in needs)]
    return order
