"""Random changes that another scanner or sonographer could have made. The skin always stays at the top."""

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

MAX_LOG_GAMMA = 0.35


def augmentation(side: int) -> v2.Transform:
    """For a picture of `side` pixels, and its mask."""
    return v2.Compose(
        [
            v2.Pad(side // 12),  # So that the crop can also make the scan smaller.
            v2.RandomApply([v2.RandomRotation(7, v2.InterpolationMode.BILINEAR)]),
            v2.RandomResizedCrop(side, scale=(0.5, 1)),
            v2.RandomHorizontalFlip(),
            v2.Lambda(_random_gamma, tv_tensors.Image),
            v2.ColorJitter(brightness=0.3, contrast=0.3),
            v2.RandomApply([v2.GaussianBlur(5, sigma=(0.3, 1.5))], p=0.3),
        ]
    )


def augmented(pictures: Tensor, masks: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
    """Alter each of the grey pictures, of shape (scans, side, side), in a way of its own. Its mask moves with it."""
    alter = augmentation(pictures.shape[1])
    images = [tv_tensors.Image(picture) for picture in pictures]
    if masks is None:
        return torch.cat([alter(image) for image in images]), None
    pairs = [alter(image, tv_tensors.Mask(mask[None])) for image, mask in zip(images, masks, strict=True)]
    return torch.cat([image for image, _ in pairs]), torch.cat([mask for _, mask in pairs])


def _random_gamma(image: tv_tensors.Image) -> tv_tensors.Image:
    gamma = torch.empty(()).uniform_(-MAX_LOG_GAMMA, MAX_LOG_GAMMA).exp().item()
    return v2.functional.adjust_gamma(image, gamma)
