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
