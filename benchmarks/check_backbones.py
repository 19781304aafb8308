"""Check kraino's backbones against PyTorch's, outside CI.

    python -m venv peers && peers/bin/pip install torch torchvision transformers timm sentencepiece
    python benchmarks/check_backbones.py peers/bin/python

AlexNet and GoogLeNet are compared on random weights, and the others on their real ones.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

# keras-hub's DINOv2 is close to transformers' at this image size, but not equal.
TOLERANCE, LOOSER = 1e-3, {"dinov2-small": 1e-2}
SIGLIPS = {
    "siglip": "google/siglip-base-patch16-224",
    "siglip-384": "google/siglip-base-patch16-384",
    "siglip2": "google/siglip2-base-patch16-224",
}
TEXTS = ["lamp", "Man's night-stand"]
TORCHVISION = ("alexnet", "googlenet")
TIMM = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}
TRANSFORMERS = {"dinov2-small": "facebook/dinov2-small", "vit-base": "google/vit-base-patch16-224"}


def sample_pixels(size: int = 224) -> np.ndarray:
    """Blocks of colour under noise: structure at two scales, the same in both environments."""
    rng = np.random.RandomState(0)
    blocks = (
        rng.randint(0, 200, (2, size // 32, size // 32, 3)).repeat(32, axis=1).repeat(32, axis=2)
    )
    return (blocks + rng.randint(0, 56, blocks.shape)).astype(np.uint8)


def write_references(folder: Path) -> None:
    import timm
    import torch
    import torchvision
    import transformers
    from safetensors.torch import save_file

    def scaled(mean, std):
        pixels = torch.from_numpy(sample_pixels()).permute(0, 3, 1, 2) / 255
        return torchvision.transforms.functional.normalize(pixels, mean, std)

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    imagenet = scaled([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    features = {}

    alexnet = torchvision.models.alexnet()
    googlenet = torchvision.models.googlenet(transform_input=True, init_weights=False)
    for layer in googlenet.modules():
        # Fresh statistics are 0 and 1, which would hide a mix-up among them.
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.uniform_(1.5, 2.5), layer.bias.normal_(0, 0.1)
            layer.running_mean.normal_(0, 0.1), layer.running_var.uniform_(0.5, 1.5)
    for name, network in zip(TORCHVISION, (alexnet, googlenet), strict=True):
        save_file(network.state_dict(), folder / f"{name}.safetensors")
    alexnet.classifier[6] = googlenet.fc = torch.nn.Identity()
    features["alexnet"], features["googlenet"] = (
        alexnet.eval()(imagenet),
        googlenet.eval()(imagenet),
    )

    for name, model in TIMM.items():
        features[name] = timm.create_model(model, pretrained=True, num_classes=0).eval()(imagenet)
    for name, repository in TRANSFORMERS.items():
        processor = transformers.AutoImageProcessor.from_pretrained(repository)
        network = transformers.AutoModel.from_pretrained(repository).eval()
        output = network(scaled(processor.image_mean, processor.image_std))
        features[name] = output.last_hidden_state[:, 0]
    for name, repository in SIGLIPS.items():
        features |= siglip_references(name, repository)
    np.savez(folder / "features.npz", **{name: value.numpy() for name, value in features.items()})


def siglip_references(name: str, repository: str) -> dict:
    import torch
    import transformers

    model = transformers.SiglipModel.from_pretrained(repository).eval()
    pixels = torch.from_numpy(sample_pixels(model.config.vision_config.image_size))
    seen = model.vision_model(pixels.permute(0, 3, 1, 2) / 127.5 - 1)
    # Attention over a single patch passes it through the head's value path.
    alone = model.vision_model.head(seen.last_hidden_state.reshape(-1, 1, 768))
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    prompts = [f"a photo of a {text}".lower() for text in TEXTS]
    tokens = tokenizer(prompts, padding="max_length", max_length=64, return_tensors="pt")
    return {
        name: seen.pooler_output,
        f"{name} grid": torch.cat([seen.pooler_output[:, None], alone.reshape(2, -1, 768)], 1),
        f"{name} text": model.text_model(tokens.input_ids).pooler_output,
    }


def compare(folder: Path) -> bool:
    from kraino.backbones import get_backbone
    from kraino.features.extraction import Extractor

    agree = True
    for name, expected in np.load(folder / "features.npz").items():
        weights = folder / f"{name}.safetensors" if name in TORCHVISION else None
        backbone = get_backbone(name.split()[0], weights)
        if name.endswith("text"):
            ours = backbone.text("float32").embed(TEXTS)
        else:
            extractor = Extractor(backbone, grid=name.endswith("grid"), precision="float32")
            ours = extractor.encode(sample_pixels(backbone.size)).astype(np.float32)
        error = np.linalg.norm(ours - expected) / np.linalg.norm(expected)
        print(
            f"{name:16} relative error {error:.1e}   last values {expected.ravel()[-3:].round(4)}"
        )
        agree &= error < LOOSER.get(name, TOLERANCE)
    return agree


if __name__ == "__main__":
    if sys.argv[1] == "--references":
        write_references(Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run([sys.argv[1], __file__, "--references", scratch], check=True)
            sys.exit(0 if compare(Path(scratch)) else "Some backbones differ.")
