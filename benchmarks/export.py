"""`python export.py NAME.onnx OUT` exports a model. It needs torch and transformers, not Bevel."""

import sys
from pathlib import Path

import torch
import transformers


def export_with_torchscript(model, example, path, input_name, output_name, axes):
    torch.onnx.export(
        model.eval(),
        (example,),
        path,
        input_names=[input_name],
        output_names=[output_name],
        dynamic_axes={input_name: axes},
        opset_version=17,
        dynamo=False,
    )


def export_resnet50(path):
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    example = torch.zeros(1, 3, 224, 224)
    export_with_torchscript(model, example, path, "pixel_values", "logits", {0: "batch"})


def export_vit(path):
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    example = torch.zeros(1, 3, 224, 224)
    export_with_torchscript(model, example, path, "pixel_values", "logits", {0: "batch"})


def export_wav2vec2(path):
    model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    axes = {0: "batch", 1: "samples"}
    export_with_torchscript(model, torch.zeros(1, 16000), path, "input_values", "logits", axes)


def export_dinov2(path):
    """With the exporter that is built on torch.export."""
    torch.onnx.export(
        transformers.Dinov2Model.from_pretrained("facebook/dinov2-small").eval(),
        (torch.zeros(2, 3, 224, 224),),
        path,
        input_names=["pixel_values"],
        output_names=["last_hidden_state", "pooler_output"],
        dynamic_shapes=({0: "batch"},),
        external_data=False,
        dynamo=True,
    )


EXPORTERS = {
    "resnet50": export_resnet50,
    "wav2vec2": export_wav2vec2,
    "dinov2": export_dinov2,
    "vit": export_vit,
}

if __name__ == "__main__":
    name, destination = sys.argv[1:]
    EXPORTERS[Path(name).stem](destination)
