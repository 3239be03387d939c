"""A model as an ONNX graph of standard operators. It works in float64, as `predict` does."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from streamhs.model.encoder import EncodedColumn
from streamhs.model.feature_map import FeatureMap, Ramps
from streamhs.model.light.inputs import Column, Inputs
from streamhs.model.light.scorer import LightScorer
from streamhs.model.probabilities import SLOW_SHARE
from streamhs.model.softmax import SoftmaxCalibration
from streamhs.model.terms import LONGEST_CATEGORY, category, term_keys
from streamhs.support.errors import InputError
from streamhs.support.types import Array
from streamhs.support.version import __version__
from streamhs.support.wording import listing, quoted

OUTPUTS = ("label", "probabilities")
# Old enough for any runtime since 2022.
_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8
# A wider table of numbers is taken as one matrix.
_MOST_INPUTS = 10_000
# Protocol Buffers hold 2 GiB, of which some is left for the nodes and the categories.
_MOST_COEFFICIENTS = 15 * 2**24
_REMEDY = "Export it to a name that ends in .py, which covers every model."


def onnx_file(scorer: LightScorer) -> tuple[bytes, list[str]]:
    """The file, and a sentence for each way in which the graph differs from `predict`."""
    _refuse_what_no_graph_can_do(scorer)
    graph = _Graph(scorer.inputs.names or [])
    numbers, codes = _read_inputs(graph, scorer.inputs)
    scores = _scores(graph, scorer, numbers, codes)
    outputs = [_label(graph, scorer.labels, scores), _probabilities(graph, scorer, scores)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "streamhs", graph.inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="streamhs",
        producer_version=__version__,
        doc_string="\n".join(graph.differences),
    )
    helper.set_model_props(model, {"classes": json.dumps(scorer.labels.tolist())})
    return model.SerializeToString(), graph.differences


def _refuse_what_no_graph_can_do(scorer: LightScorer) -> None:
    inputs = scorer.inputs
    for column in inputs.encoder.columns if inputs.encoder else []:
        if column.kind != "category":
            fact = f"is encoded as {column.kind}"
        elif column.is_hashed:
            fact = "has so many categories that some are hashed"
        elif max(map(len, column.terms), default=0) > LONGEST_CATEGORY:
            fact = f"has categories of over {LONGEST_CATEGORY} characters, which are hashed"
        else:
            continue
        raise InputError(
            f"{quoted(inputs.name(column.index))} {fact}, and ONNX has no operators that make the "
            f"same features. {_REMEDY}"
        )
    if scorer.coef.size > _MOST_COEFFICIENTS:
        raise InputError(f"{scorer.coef.size:,} coefficients do not fit an ONNX file. {_REMEDY}")


class _Graph:
    """Calling it adds a node, and gives the name of its output. Arrays become constants."""

    def __init__(self, user_names: Sequence[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.differences: list[str] = []
        self._taken = {*user_names, *OUTPUTS}

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = output or self._new_name(f"{operator}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def input(self, name: str, element_type: int, width: int) -> str:
        if name in OUTPUTS:
            column, name = name, self._new_name(name)
            self.differences.append(f"The input for {column!r} is {name!r}, as an output has that.")
        self._taken.add(name)
        self.inputs.append(helper.make_tensor_value_info(name, element_type, ["rows", width]))
        return name

    def _constant(self, value: Any) -> str:
        name = self._new_name(f"constant_{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _new_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _read_inputs(graph: _Graph, inputs: Inputs) -> tuple[str | None, list[str]]:
    """The matrix of numbers, if there are any, and each encoded column's (n, 1) term numbers."""
    if not inputs.encoder and (not inputs.names or len(inputs.columns) > _MOST_INPUTS):
        if inputs.names:
            graph.differences.append(
                f"It has over {_MOST_INPUTS:,} columns, so it takes them as one matrix, X, in the "
                "order of the model's feature names."
            )
        return graph.input("X", TensorProto.DOUBLE, inputs.n_inputs), []
    if len({column.name for column in inputs.columns}) < len(inputs.columns):
        raise InputError("Two of the model's columns have one name. Rename one, and fit again.")
    numbers, codes = [], []
    for column in inputs.columns:
        if column.is_numeric:
            numbers.append(graph.input(column.name, TensorProto.DOUBLE, len(column.inputs)))
        elif inputs.encoder:
            codes.append(_term_numbers(graph, column, inputs.encoder.columns[column.place]))
    if codes:
        names = listing(quoted(column.name) for column in inputs.columns if not column.is_numeric)
        graph.differences.append(
            f"A graph cannot fold case or spacing as streamhs does. In {names}, it knows a "
            "category as it was spelled in training, in lower, upper and title case, and after one "
            "space. It takes any other spelling for missing."
        )
    return graph("Concat", *numbers, axis=1) if numbers else None, codes


def _term_numbers(graph: _Graph, column: Column, encoded: EncodedColumn) -> str:
    """A category that is missing or unseen gets the number after the last."""
    known = {}
    for term in encoded.terms:
        for spelling in (term, term.lower(), term.upper(), term.title(), f" {term}", f"{term}.0"):
            value = category(spelling)
            if value is not None and (key := term_keys([value], "category")[0]) in encoded.numbers:
                known[spelling] = encoded.numbers[key]
    return graph(
        "LabelEncoder",
        graph.input(column.name, TensorProto.STRING, 1),
        domain="ai.onnx.ml",
        keys_strings=list(known),
        values_int64s=list(known.values()),
        default_int64=len(encoded.terms),
    )


def _scores(graph: _Graph, scorer: LightScorer, numbers: str | None, codes: list[str]) -> str:
    """Of shape (n, k)."""
    inputs, feature_map, weights = scorer.inputs, scorer.feature_map, scorer.coef.T.copy()
    starts = inputs.encoder.starts if inputs.encoder else [inputs.n_inputs]
    parts = []
    if numbers and inputs.fills is not None:
        numbers = graph("Where", graph("IsNaN", numbers), inputs.fills, numbers)
    if feature_map:
        read = _read_by_map(graph, feature_map.columns, starts, numbers, codes)
        parts += _mapped_scores(graph, feature_map.narrowed, read, weights[feature_map.places])
        weights[feature_map.ranges.columns] = 0
    if numbers:
        parts += [graph("MatMul", numbers, weights[: starts[0]]), _zero_or_failure(graph, numbers)]
    for code, start, stop in zip(codes, starts, starts[1:], strict=False):
        table = np.vstack([weights[start:stop], np.zeros(len(scorer.coef))])
        parts.append(graph("Gather", table, graph("Reshape", code, [-1])))
    total: Any = scorer.intercept
    for part in parts:
        total = graph("Add", total, part)
    return str(total)


def _zero_or_failure(graph: _Graph, numbers: str) -> str:
    """A bad number fails the run, as it fails `predict`, by an index that is out of range."""
    is_bad = graph("IsNaN", graph("ReduceSum", graph("Sub", numbers, numbers), [1]))
    index = graph("Cast", is_bad, to=TensorProto.INT64)
    return graph("Gather", [0.0], index, name="a number is missing or infinite")


def _read_by_map(
    graph: _Graph, columns: Array, starts: list[int], numbers: str | None, codes: list[str]
) -> str:
    """The features that a map reads, side by side: numbers, and a 0 or 1 for some categories."""
    numeric, *by_column = np.split(columns, np.searchsorted(columns, starts))
    parts = [graph("Gather", numbers, numeric, axis=1)] if len(numeric) else []
    for code, start, features in zip(codes, starts, by_column, strict=False):
        if len(features):
            is_there = graph("Equal", code, features - start)
            parts.append(graph("Cast", is_there, to=TensorProto.DOUBLE))
    return graph("Concat", *parts, axis=1)


def _mapped_scores(graph: _Graph, feature_map: FeatureMap, X: str, weights: Array) -> list[str]:
    """What each group of the map's features adds to the scores."""

    def heights(ramps: Ramps) -> str:
        shifted = graph("Sub", graph("Gather", X, ramps.columns, axis=1), ramps.starts)
        return graph("Clip", graph("Div", shifted, ramps.ends - ramps.starts), 0.0, 1.0)

    ranges, products, bumps = feature_map.ranges, feature_map.products, feature_map.bumps
    own, of_curves, of_products, of_bumps = np.split(
        weights, np.cumsum(feature_map.group_sizes)[:3]
    )
    singles = (ranges, own[ranges.columns]), (feature_map.curves, of_curves)
    groups = [(heights(ramps), part) for ramps, part in singles if ramps.size]
    if len(of_products):
        factors = graph("Pad", heights(products.factors), [0, 0, 0, 1], 1.0)
        product, *others = (graph("Gather", factors, m, axis=1) for m in products.members.T)
        for other in others:
            product = graph("Mul", product, other)
        groups.append((product, of_products))
    if len(of_bumps):
        points = graph("MatMul", heights(bumps.ramps), bumps.projection)
        lengths = graph("ReduceSumSquare", points, axes=[1])
        lengths = graph("Add", lengths, np.square(bumps.centres).sum(axis=1))
        nearness = graph("Sub", graph("MatMul", points, 2 * bumps.centres.T), lengths)
        groups.append((graph("Exp", graph("Mul", nearness, bumps.sharpness)), of_bumps))
    return [graph("MatMul", features, part) for features, part in groups]


def _label(graph: _Graph, labels: Array, scores: str) -> Any:
    if labels.dtype.kind not in "bif":
        if labels.dtype.kind != "U":
            graph.differences.append("No one type holds all its labels, so it gives them as text.")
        labels = np.array(list(map(str, labels)), object)
    if len(labels) == 2:
        is_second = graph("Reshape", graph("Greater", scores, 0.0), [-1])
        code = graph("Cast", is_second, to=TensorProto.INT64)
    else:
        code = graph("ArgMax", scores, axis=1, keepdims=0)
    label = graph("Gather", labels, code, output=OUTPUTS[0])
    return helper.make_tensor_value_info(
        label, helper.np_dtype_to_tensor_dtype(labels.dtype), ["rows"]
    )


def _probabilities(graph: _Graph, scorer: LightScorer, scores: str) -> Any:
    fitted, n_classes = scorer.calibration, len(scorer.labels)
    if isinstance(fitted, SoftmaxCalibration):
        shares = graph("Softmax", graph("Div", scores, float(fitted.scale)), axis=1)
        varying, fixed = graph("Mul", shares, 1.0 - fitted.floor), fitted.floor / n_classes
    else:
        z = graph("Div", scores, 2.0 * fitted.scale)
        fast = graph("Mul", graph("Tanh", z), 1 - SLOW_SHARE)
        slow = graph("Mul", graph("Div", z, graph("Add", graph("Abs", z), 1.0)), SLOW_SHARE)
        heights = 0.5 - fitted.positive_floor, 0.5 - fitted.negative_floor
        height = graph("Where", graph("Greater", scores, 0.0), *heights)
        above_half = graph("Mul", height, graph("Add", fast, slow))
        varying, fixed = graph("Mul", above_half, [-1.0, 1.0]), 0.5
    output = graph("Add", varying, fixed, output=OUTPUTS[1])
    return helper.make_tensor_value_info(output, TensorProto.DOUBLE, ["rows", n_classes])
