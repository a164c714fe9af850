"""`python export.py NAME.onnx OUT` exports a model. It needs torch and transformers, not Bevel."""

import sys
from pathlib import Path

import torch
import transformers


def export_resnet50(path: str) -> None:
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    torch.onnx.export(
        model.eval(),
        (torch.zeros(1, 3, 224, 224),),
        path,
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_axes={"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


EXPORTERS = {"resnet50": export_resnet50}

if __name__ == "__main__":
    name, destination = sys.argv[1:]
    EXPORTERS[Path(name).stem](destination)
