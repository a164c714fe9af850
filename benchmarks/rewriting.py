"""Models as ONNX Runtime's own tools rewrite them. Each function takes two paths."""

from pathlib import Path


def fused(source: Path, target: Path, *, half: bool = False) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(source), "bert", opt_level=0)  # A higher level needs PyTorch.
    if half:
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(target))


def fused_in_float16(source: Path, target: Path) -> None:
    fused(source, target, half=True)


def every_product_quantized(source: Path, target: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, target, extra_options={"MatMulConstBOnly": False})


def in_four_bits(source: Path, target: Path, *, form: str = "QOperator") -> None:
    """As MatMulNBits whose inputs may be rounded to bytes, or with `form` "QDQ" in ONNX's own."""
    import onnx
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(source)
    if form == "QDQ":  # The quantizer would raise the opset without converting the nodes.
        model = onnx.version_converter.convert_version(model, 21)
    quantizer = MatMulNBitsQuantizer(
        model,
        block_size=32,
        is_symmetric=True,
        accuracy_level=4,
        quant_format=QuantFormat[form],
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def in_four_bits_of_onnx(source: Path, target: Path) -> None:
    in_four_bits(source, target, form="QDQ")
