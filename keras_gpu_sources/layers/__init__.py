"""Augmentation layers. `kgs.layers.X` takes the place of `keras.layers.X`."""

from keras_gpu_sources.layers.color.auto_contrast import AutoContrast
from keras_gpu_sources.layers.color.clahe import ContrastLimitedAdaptiveHistogramEqualization
from keras_gpu_sources.layers.color.equalization import Equalization
from keras_gpu_sources.layers.color.random_brightness import RandomBrightness
from keras_gpu_sources.layers.color.random_color_degeneration import RandomColorDegeneration
from keras_gpu_sources.layers.color.random_color_jitter import RandomColorJitter
from keras_gpu_sources.layers.color.random_contrast import RandomContrast
from keras_gpu_sources.layers.color.random_erasing import RandomErasing
from keras_gpu_sources.layers.color.random_gamma import RandomGamma
from keras_gpu_sources.layers.color.random_gaussian_noise import RandomGaussianNoise
from keras_gpu_sources.layers.color.random_grayscale import RandomGrayscale
from keras_gpu_sources.layers.color.random_hue import RandomHue
from keras_gpu_sources.layers.color.random_invert import RandomInvert
from keras_gpu_sources.layers.color.random_posterization import RandomPosterization
from keras_gpu_sources.layers.color.random_saturation import RandomSaturation
from keras_gpu_sources.layers.color.solarization import Solarization
from keras_gpu_sources.layers.compose.images_only import ImagesOnly
from keras_gpu_sources.layers.compose.pipeline import Pipeline
from keras_gpu_sources.layers.compose.random_choice import RandomChoice
from keras_gpu_sources.layers.core.pixel_layer import PixelLayer
from keras_gpu_sources.layers.filters.filter2d import Filter2D
from keras_gpu_sources.layers.filters.gaussian_blur import GaussianBlur
from keras_gpu_sources.layers.filters.random_gaussian_blur import RandomGaussianBlur
from keras_gpu_sources.layers.filters.random_motion_blur import RandomMotionBlur
from keras_gpu_sources.layers.filters.random_sharpness import RandomSharpness
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.layers.geometry.center_crop import CenterCrop
from keras_gpu_sources.layers.geometry.max_num_bounding_boxes import MaxNumBoundingBoxes
from keras_gpu_sources.layers.geometry.random_crop import RandomCrop
from keras_gpu_sources.layers.geometry.random_elastic_transform import RandomElasticTransform
from keras_gpu_sources.layers.geometry.random_flip import RandomFlip
from keras_gpu_sources.layers.geometry.random_perspective import RandomPerspective
from keras_gpu_sources.layers.geometry.random_resized_crop import RandomResizedCrop
from keras_gpu_sources.layers.geometry.random_rotation import RandomRotation
from keras_gpu_sources.layers.geometry.random_rotation_90 import RandomRotation90
from keras_gpu_sources.layers.geometry.random_scaled_crop import RandomScaledCrop
from keras_gpu_sources.layers.geometry.random_shear import RandomShear
from keras_gpu_sources.layers.geometry.random_translation import RandomTranslation
from keras_gpu_sources.layers.geometry.random_zoom import RandomZoom
from keras_gpu_sources.layers.geometry.resizing import Resizing
from keras_gpu_sources.layers.mixing.cut_mix import CutMix
from keras_gpu_sources.layers.mixing.mix_up import MixUp
from keras_gpu_sources.layers.mixing.mosaic import Mosaic
from keras_gpu_sources.layers.policies.aug_mix import AugMix
from keras_gpu_sources.layers.policies.rand_augment import RandAugment
from keras_gpu_sources.layers.policies.trivial_augment import TrivialAugment
from keras_gpu_sources.layers.volumes.gaussian_blur_3d import GaussianBlur3D
from keras_gpu_sources.layers.volumes.random_affine_3d import RandomAffine3D
from keras_gpu_sources.layers.volumes.random_crop_3d import RandomCrop3D
from keras_gpu_sources.layers.volumes.random_elastic_transform_3d import RandomElasticTransform3D
from keras_gpu_sources.layers.volumes.random_flip_3d import RandomFlip3D
from keras_gpu_sources.layers.volumes.random_gaussian_blur_3d import RandomGaussianBlur3D

__all__ = [
    "AugMix",
    "AutoContrast",
    "CenterCrop",
    "ContrastLimitedAdaptiveHistogramEqualization",
    "CutMix",
    "Equalization",
    "Filter2D",
    "GaussianBlur",
    "GaussianBlur3D",
    "GeometricLayer",
    "ImagesOnly",
    "MaxNumBoundingBoxes",
    "MixUp",
    "Mosaic",
    "Pipeline",
    "PixelLayer",
    "RandAugment",
    "RandomAffine3D",
    "RandomBrightness",
    "RandomChoice",
    "RandomColorDegeneration",
    "RandomColorJitter",
    "RandomContrast",
    "RandomCrop",
    "RandomCrop3D",
    "RandomElasticTransform",
    "RandomElasticTransform3D",
    "RandomErasing",
    "RandomFlip",
    "RandomFlip3D",
    "RandomGamma",
    "RandomGaussianBlur",
    "RandomGaussianBlur3D",
    "RandomGaussianNoise",
    "RandomGrayscale",
    "RandomHue",
    "RandomInvert",
    "RandomMotionBlur",
    "RandomPerspective",
    "RandomPosterization",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomRotation90",
    "RandomSaturation",
    "RandomScaledCrop",
    "RandomSharpness",
    "RandomShear",
    "RandomTranslation",
    "RandomZoom",
    "Resizing",
    "Solarization",
    "TrivialAugment",
]
