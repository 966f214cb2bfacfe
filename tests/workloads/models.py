"""Small ONNX and TFLite files."""

import flatbuffers
import numpy as np
import tflite
from onnx import helper, numpy_helper


def node(operator, inputs, output="y", **attributes):
    return helper.make_node(operator, inputs.split(","), [output], **attributes)


def onnx_model(nodes, inputs, dtype="float32", opset=17, functions=(), **constants):
    """`inputs` maps names to shapes."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, element, shape) for name, shape in inputs.items()],
        [helper.make_empty_tensor_value_info(nodes[-1].output[0])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid(*one) for one in (("", opset), ("com.microsoft", 1), ("local", 1))]
    return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=10)


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


def tensor(*shape, dtype="FLOAT32", constant=False, scale=1.0, zero_points=(), signature=()):
    return shape, dtype, constant, scale, zero_points, signature


def tflite_model(tensors, *operators):
    """An operator is (kind, inputs, output, the options' table, their values). Tensor 0 is the model's input."""
    builder = flatbuffers.Builder()

    def table(kind, **fields):
        getattr(tflite, f"{kind}Start")(builder)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(builder, value)
        return getattr(tflite, f"{kind}End")(builder)

    def numbers(values, dtype=np.int32):
        return builder.CreateNumpyVector(np.array(values, dtype))

    def tables(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def stored(number, shape, dtype, constant, scale, points, signature):
        return table(
            "Tensor",
            Name=builder.CreateString(f"t{number};fused"),
            Shape=numbers(shape),
            ShapeSignature=numbers(signature),
            Type=getattr(tflite.TensorType, dtype),
            Buffer=int(constant),
            Quantization=table(
                "QuantizationParameters", Scale=numbers([scale], np.float32), ZeroPoint=numbers(points, np.int64)
            ),
        )

    codes, steps = [], []
    for kind, inputs, output, options, values in operators:
        code = getattr(tflite.BuiltinOperator, kind)
        given = {"BuiltinOptions": table(options, **values)} if options else {}
        steps.append(
            table("Operator", OpcodeIndex=len(codes), Inputs=numbers(inputs), Outputs=numbers([output]), **given)
        )
        codes.append(table("OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=min(code, 127)))
    offsets = [stored(number, *one) for number, one in enumerate(tensors)]
    graph = table("SubGraph", Tensors=tables(offsets), Inputs=numbers([0]), Operators=tables(steps))
    buffers = tables([table("Buffer"), table("Buffer", Data=numbers([0], np.uint8))])
    model = table("Model", Version=3, OperatorCodes=tables(codes), Subgraphs=tables([graph]), Buffers=buffers)
    builder.Finish(model, b"TFL3")
    return bytes(builder.Output())
